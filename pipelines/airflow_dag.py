"""A nightly dgbt job for Airflow 3. `dgbt` must be on the workers' PATH, and can be in a separate environment."""

import os
from datetime import UTC, datetime, timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

with DAG("dgbt_loans", schedule="0 2 * * *", start_date=datetime(2025, 1, 1, tzinfo=UTC), max_active_runs=1):
    BashOperator(
        task_id="run",
        bash_command='dgbt run "$JOB" --date "$DATE"',
        env={
            "JOB": os.environ.get("DGBT_JOB", "/etc/dgbt/loans.toml"),
            "DATE": "{{ (dag_run.logical_date or dag_run.run_after) | ds }}",
        },
        append_env=True,
        retries=2,  # a retry resumes the run; after a failed gate it trains nothing and fails again
        retry_delay=timedelta(minutes=10),
    )
