"""What can go wrong with a job's state or the service's set-up, apart from a bad spec."""


class UnknownJob(Exception):
    def __init__(self) -> None:
        super().__init__("There is no job with this id. `GET /v1/jobs` lists those there are.")


class Conflict(Exception):
    """The request is sound, but the job's state does not allow it."""


class SetupError(Exception):
    """The service cannot start as it is set up. The message is for the operator."""
