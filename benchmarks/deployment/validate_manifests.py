"""Validate the Kubernetes, Compose and EC2 templates against their official schemas and signatures.

check_examples.py runs this script in a virtual environment that has the required packages.
"""

import inspect
import json
import tomllib
from collections.abc import Mapping
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import jsonschema
import kubernetes_validate
import yaml
from dask_cloudprovider.aws import EC2Cluster
from distributed import Scheduler, Worker

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]


def _forbid_unknown_fields(schema: Any) -> Any:
    """Return a strict copy of `schema`. Kubernetes drops unknown fields of a custom resource, which hides typos."""
    if not isinstance(schema, dict):
        return schema
    strict_schema = {key: _forbid_unknown_fields(value) for key, value in schema.items()}
    if "properties" in strict_schema and strict_schema.get("type") == "object":
        strict_schema.setdefault("additionalProperties", False)
    return strict_schema


def _validate_dask_resource(manifest: dict[str, Any]) -> None:
    definitions = files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator/crds"
    definition = yaml.safe_load((definitions / f"{manifest['kind'].lower()}.yaml").read_text())
    (api_version,) = definition["spec"]["versions"]
    schema = api_version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    jsonschema.validate(manifest["spec"], _forbid_unknown_fields(schema))


def validate_kubernetes_manifests() -> None:
    """Validate each manifest against the schema of Kubernetes or of the Dask operator."""
    kubernetes_version = version("kubernetes-validate").rsplit(".", 1)[0]
    paths = [REPOSITORY_ROOT / "pipelines/cronjob.yaml", *sorted(REPOSITORY_ROOT.glob("cluster/kubernetes/*.yaml"))]
    for path in paths:
        for manifest in yaml.safe_load_all(path.read_text()):
            if manifest["apiVersion"].startswith("kubernetes.dask.org"):
                _validate_dask_resource(manifest)
                print(f"{manifest['kind']} is valid for dask-kubernetes {version('dask-kubernetes')}")
            else:
                kubernetes_validate.validate(manifest, kubernetes_version, strict=True)
                print(f"{manifest['kind']} is valid for Kubernetes {kubernetes_version}")


def validate_compose_file() -> None:
    """Validate compose.yaml against the Compose specification."""
    schema = json.loads((files("check_jsonschema") / "builtin_schemas/vendor/compose-spec.json").read_text())
    jsonschema.validate(yaml.safe_load((REPOSITORY_ROOT / "cluster/docker/compose.yaml").read_text()), schema)
    print("compose.yaml is valid for the Compose specification")


def _assert_accepts_arguments(cls: type, arguments: Mapping[str, Any]) -> None:
    parameter_names = {name for base in cls.__mro__ for name in inspect.signature(base.__init__).parameters}
    unknown_names = arguments.keys() - parameter_names
    assert not unknown_names, f"{cls.__name__} has no parameters {sorted(unknown_names)}."


def validate_ec2_arguments() -> None:
    """Check the argument names in ec2.toml against the constructors that receive them. No cluster is created."""
    arguments = tomllib.loads((REPOSITORY_ROOT / "cluster/ec2.toml").read_text())["cluster"]["arguments"]
    _assert_accepts_arguments(EC2Cluster, arguments)
    _assert_accepts_arguments(Worker, arguments["worker_options"])
    _assert_accepts_arguments(Scheduler, arguments["scheduler_options"])
    print(f"ec2.toml has valid argument names for dask-cloudprovider {version('dask-cloudprovider')}")


if __name__ == "__main__":
    validate_kubernetes_manifests()
    validate_compose_file()
    validate_ec2_arguments()
