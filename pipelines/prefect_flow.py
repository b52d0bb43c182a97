"""A nightly dgbt job for Prefect 3. `python prefect_flow.py` serves the schedule. `dgbt` must be on the PATH."""

import subprocess

from prefect import flow
from prefect.runtime import flow_run


@flow(retries=2, retry_delay_seconds=600, log_prints=True)  # a retry resumes the run
def retrain(job: str = "/etc/dgbt/loans.toml", date: str | None = None) -> None:
    """Run the job file `job` for `date`, by default the scheduled date. Raise CalledProcessError if the run fails."""
    date = date or f"{flow_run.scheduled_start_time:%Y-%m-%d}"
    process = subprocess.run(["dgbt", "run", job, "--date", date], stdout=subprocess.PIPE, text=True, check=False)
    print(process.stdout)
    process.check_returncode()


if __name__ == "__main__":
    retrain.serve(name="nightly", cron="0 2 * * *", limit=1)
