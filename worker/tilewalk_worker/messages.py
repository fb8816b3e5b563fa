"""What passes between a worker and its device process, as JSON.

The worker first sends its settings, and the device answers with an empty message once it is
ready, or with the reason why it cannot be. Then each `Order` gets one `Outcome`.
"""

from typing import Literal

from pydantic import BaseModel, TypeAdapter
from tilewalk_engine.common.faults import Notice
from tilewalk_jobs.slices import Lease, Piece, Segment, Slice


class Order(BaseModel):
    """Run one slice."""

    lease: Lease
    seconds: float
    segments: list[Segment] | None  # None: go on with the run that is loaded


class Setback(BaseModel):
    """The device failed the job, which goes on from its checkpoint. See `DeviceTrouble`."""

    trouble: Literal["missing", "busy", "recoverable", "unrecoverable"]
    reason: str


# Both end the slice now. After a `pause` the job goes on, and after a `cancel` it does not.
Interruption = Literal["pause", "cancel"]
RollCall = Literal["roll_call"]  # it is sent back at once, unless the process is frozen
Request = Order | Interruption | RollCall
Outcome = Slice | Piece | Notice | Setback  # a notice is the error that fails the job
STORE_IS_DOWN = "store_is_down"  # the code of the one notice after which the job waits instead

TO_DEVICE: TypeAdapter[Request] = TypeAdapter(Request)
FROM_DEVICE: TypeAdapter[Outcome | RollCall] = TypeAdapter(Outcome | RollCall)
