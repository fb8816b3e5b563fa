"""The native loops that call compiled graphs. They are the same for every model.

`walk` takes ensemble steps. Its unit of work is a task: one block of one half at one step, on
every rung. Threads that share an ensemble draw numbered tickets for tasks, and wait until the
half before theirs is done, so a thread that the system pauses holds up one task at most.
"""

import ctypes
import math
import sys
from functools import cache
from pathlib import Path

from llvmlite import ir

from tilewalk_engine.backends.cpu import native, routines, vector_maths
from tilewalk_engine.backends.cpu.code import NOTHING, POINTER, REAL, WHOLE, Code, Value, Variable
from tilewalk_engine.backends.cpu.random_bits import threefry, to_uniform
from tilewalk_engine.backends.cpu.target import Target
from tilewalk_engine.backends.move_steps import MOST_PARTNERS, OWN_UNIFORMS
from tilewalk_engine.backends.state_rows import DENSITY_ROWS

PRIOR, LIKELIHOOD, JACOBIAN = range(DENSITY_ROWS)  # counted from the end of the position

# The argument of `walk`. Arrays have a last axis of `width` walkers: two halves, padded to blocks.
WALK_FIELDS = (
    "next_ticket", "finished_tickets",
    "dimensions", "rungs", "half", "width", "move_count",
    "seed", "stream", "first_step", "steps",
    "first_record", "record_gap",  # in steps from `first_step`
    "density", "density_table",
    "moves",  # (moves, 3): the function, and its numbers of partners and uniforms
    "move_tables",  # (rungs, moves)
    "schedule",  # (steps,): the move of each step
    "inverse_temperatures",  # (rungs,): the power of the likelihood
    "state",  # (rungs, rows, width)
    "trace",  # (records, rungs, rows, width)
    "tallies",  # (rungs, moves, dimensions + 1, width): squared jumps, then acceptances
    "faults",  # (2, dimensions + 1, width): for NaN and +inf, the last proposal and a count
    "scratch_offset",  # where the graphs' scratch begins, in a thread's workspace
)  # fmt: skip
_MOVE_WORDS = 3


def workspace_rows(dimensions: int, uniforms: int) -> int:
    """Rows of lanes that `walk` needs: see `_Walk.__init__`."""
    return (
        (1 + MOST_PARTNERS) * dimensions
        + DENSITY_ROWS
        + OWN_UNIFORMS
        + MOST_PARTNERS
        + 2
        + uniforms
    )


class Driver:
    def __init__(self, library: native.Library) -> None:
        self._library = library
        word = ctypes.c_int64
        self.walk = ctypes.CFUNCTYPE(None, word, word)(library.address("walk"))
        self.map = ctypes.CFUNCTYPE(None, *[word] * 8)(library.address("map"))


@cache
def load_driver(target: Target, lanes: int, folder: Path | None) -> Driver:
    module = ir.Module()
    _emit_map(Code(module, "map", NOTHING, [WHOLE] * 4 + [POINTER] * 4, target, lanes))
    _Walk(Code(module, "walk", NOTHING, [POINTER] * 2, target, lanes)).emit()
    return Driver(
        routines.load(str(module), routines.called_by(module), ["walk", "map"], target, folder)
    )


def _emit_map(code: Code) -> None:
    """Call a graph on every block of every layer. An array is (address, row and layer strides)."""
    function, array_count, layers, blocks, table, arrays, buffers, scratch = code.arguments
    with code.repeat(layers) as layer, code.repeat(blocks) as block:
        with code.repeat(array_count) as place:
            array = arrays.at(3 * place)
            offset = layer * array.at(2).load(WHOLE) + block * code.lanes
            buffers.at(2 * place).store(array.load(POINTER).at(offset))
            buffers.at(2 * place + 1).store(array.at(1).load(WHOLE))
        code.call_address(function, table, buffers, scratch)
    code.builder.ret_void()


class _Walk:
    def __init__(self, code: Code) -> None:
        self.code = code
        self.dimensions, self.width = self._whole("dimensions"), self._whole("width")
        self.rungs, self.rows = self._whole("rungs"), self.dimensions + DENSITY_ROWS
        array = self.dimensions * code.lanes
        self.proposal = code.arguments[1]  # laid out as a walker's state
        self.proposed_density = self.proposal.at(array)
        self.log_factor = self.proposed_density.at(DENSITY_ROWS * code.lanes)
        self.partners = [self.log_factor.at(array * n + code.lanes) for n in range(MOST_PARTNERS)]
        self.uniforms = self.partners[-1].at(array)
        self.scratch = self.proposal.at(self._whole("scratch_offset"))

    def _field(self, name: str) -> Value:
        return self.code.arguments[0].at(WALK_FIELDS.index(name))

    def _whole(self, name: str) -> Value:
        return self._field(name).load(WHOLE)

    def _pointer(self, name: str) -> Value:
        return self._field(name).load(POINTER)

    def _load(self, pointer: Value) -> Value:
        return pointer.load(self.code.reals)

    def _row(self, block: Value, row: Value | int) -> Value:
        return block.at(self.width * row)

    def _uniform(self, row: Value | int) -> Value:
        return self._load(self.uniforms.at(row * self.code.lanes))

    def _log(self, x: Value) -> Value:
        return vector_maths.call(vector_maths.log, x, name="vector.log")

    def _count(self, name: str, order: str) -> Value:
        raw = self.code.builder.atomic_rmw("add", self._field(name).raw, WHOLE(1), order)
        return Value(self.code, raw)

    def emit(self) -> None:
        code = self.code
        blocks = self.width // (2 * code.lanes)
        tickets = self._whole("steps") * 2 * blocks
        ticket = Variable(self._count("next_ticket", "monotonic"))
        with code.as_long_as(lambda: ticket.get() < tickets):
            half_step, block = ticket.get() // blocks, ticket.get() % blocks
            self._wait_for(half_step * blocks)
            self._task(half_step >> 1, half_step & 1, block)
            self._count("finished_tickets", "release")
            ticket.set(self._count("next_ticket", "monotonic"))
        code.builder.ret_void()

    def _wait_for(self, tickets: Value) -> None:
        code, field = self.code, self._field("finished_tickets").raw
        with code.as_long_as(
            lambda: Value(code, code.builder.load_atomic(field, "acquire", 8, typ=WHOLE)) < tickets
        ):
            code.call(
                "SwitchToThread" if sys.platform == "win32" else "sched_yield", ir.IntType(32)
            )

    def _task(self, step: Value, half: Value, block: Value) -> None:
        code = self.code
        column = half * (self.width >> 1) + block * code.lanes
        other_column = (1 - half) * (self.width >> 1)
        lane_numbers = Value(code, ir.Constant(code.wholes, list(range(code.lanes))))
        walkers = lane_numbers + (half * self._whole("half") + block * code.lanes)
        move_number = self._pointer("schedule").at(step).load(WHOLE)
        move = self._pointer("moves").at(move_number * _MOVE_WORDS)
        function, partners, uniforms = (move.at(field).load(WHOLE) for field in range(_MOVE_WORDS))
        counter = self._whole("first_step") + step
        with code.repeat(self.rungs) as rung:
            state = self._row(self._pointer("state"), rung * self.rows)
            own, slot = state.at(column), rung * self._whole("move_count") + move_number
            self._draw_uniforms(counter, rung, walkers, OWN_UNIFORMS + partners + uniforms)
            self._gather_partners(state.at(other_column), partners)
            self._propose(
                function, self._pointer("move_tables").at(slot).load(POINTER), own, partners
            )
            self._note_faults(column, rung)
            tallies = self._row(self._pointer("tallies"), slot * (self.dimensions + 1)).at(column)
            self._accept(own, rung, tallies)
            # Even and odd pairs take turns, which carries a walker across the ladder in a line.
            with code.when((rung > 0) & ((rung + counter) & 1).equals(0)):
                self._swap(own.at(0 - self.rows * self.width), own, rung)
        self._record(step, column)

    def _draw_uniforms(self, step: Value, rung: Value, walkers: Value, count: Value) -> None:
        code = self.code
        key = self._whole("seed"), self._whole("stream") + rung
        with code.repeat((count + 1) >> 1) as pair:
            words = threefry(key, (step.spread(), (walkers << 32) | pair))
            for place, bits in enumerate(words):
                self.uniforms.at((2 * pair + place) * code.lanes).store(to_uniform(bits))

    def _gather_partners(self, others: Value, partners: Value) -> None:
        """Copy out different random walkers of the other half."""
        code, half = self.code, self._whole("half")
        first = (self._uniform(OWN_UNIFORMS) * half.to_real()).to_whole()
        for number, destination in enumerate(self.partners):
            with code.when(partners > number):
                places = first
                if number:
                    second = (self._uniform(OWN_UNIFORMS + 1) * (half - 1).to_real()).to_whole()
                    places = second + (second >= first).to_whole()
                with code.repeat(self.dimensions) as row:
                    gathered = code.gather(self._row(others, row), places)
                    destination.at(row * code.lanes).store(gathered)

    def _call(self, function: Value, table: Value, arrays: list[tuple[Value, Value]]) -> None:
        buffers = self.code.stack_words(2 * len(arrays))
        for place, word in enumerate(word for array in arrays for word in array):
            buffers.at(place).store(word)
        self.code.call_address(function, table, buffers, self.scratch)

    def _propose(self, move: Value, table: Value, own: Value, partners: Value) -> None:
        lanes = self.code.whole(self.code.lanes)
        uniforms = self.uniforms.at((partners + OWN_UNIFORMS) * lanes)
        arrays = [*self.partners, uniforms, self.proposal, self.log_factor]
        self._call(move, table, [(own, self.width), *((array, lanes) for array in arrays)])
        density_arrays = [(self.proposal, lanes), (self.proposed_density, lanes)]
        self._call(self._whole("density"), self._pointer("density_table"), density_arrays)

    def _proposed(self, row: int) -> Value:
        return self._load(self.proposed_density.at(row * self.code.lanes))

    def _note_faults(self, column: Value, rung: Value) -> None:
        """Count the cold rung's NaN and +inf densities, and make them -inf on every rung."""
        code = self.code
        total = self._proposed(PRIOR) + self._proposed(LIKELIHOOD) + self._proposed(JACOBIAN)
        with code.when((~(total < math.inf)).any(), rare=True):
            with code.when(rung.equals(0)):
                for kind, found in enumerate([total.differs(total), total.equals(math.inf)]):
                    faults = self._row(self._pointer("faults"), kind * (self.dimensions + 1))
                    with code.repeat(self.dimensions) as row:
                        last = self._row(faults, row).at(column)
                        proposed = self._load(self.proposal.at(row * code.lanes))
                        last.store(found.select(proposed, self._load(last)))
                    count = self._row(faults, self.dimensions).at(column)
                    count.store(self._load(count) + found.select(1, 0))
            for part in range(DENSITY_ROWS):
                cleaned = (self._proposed(part) < math.inf).select(self._proposed(part), -math.inf)
                self.proposed_density.at(part * code.lanes).store(cleaned)

    def _inverse_temperature(self, rung: Value) -> Value:
        return self._pointer("inverse_temperatures").at(rung).load(REAL)

    def _accept(self, own: Value, rung: Value, tallies: Value) -> None:
        code, beta = self.code, self._inverse_temperature(rung)
        prior, likelihood, jacobian = (
            self._proposed(part) - self._load(self._row(own, self.dimensions + part))
            for part in (PRIOR, LIKELIHOOD, JACOBIAN)
        )
        tempered = beta.equals(0).select(0, likelihood * beta)  # the prior goes where data forbids
        gain = prior + tempered + jacobian + self._load(self.log_factor)
        accepted = self._log(self._uniform(0)) < gain
        with code.repeat(self.rows) as row:
            old = self._load(self._row(own, row))
            new = accepted.select(self._load(self.proposal.at(row * code.lanes)), old)
            self._row(own, row).store(new)
            with code.when(row < self.dimensions):
                jumps = self._row(tallies, row)
                jumps.store(self._load(jumps) + (new - old) * (new - old))
        count = self._row(tallies, self.dimensions)
        count.store(self._load(count) + accepted.select(1, 0))

    def _swap(self, colder: Value, hotter: Value, rung: Value) -> None:
        cold, hot = (
            self._load(self._row(w, self.dimensions + LIKELIHOOD)) for w in (colder, hotter)
        )
        accepted = self._log(self._uniform(1)) < (hot - cold) * (
            self._inverse_temperature(rung - 1) - self._inverse_temperature(rung)
        )
        with self.code.repeat(self.rows) as row:
            cold, hot = self._load(self._row(colder, row)), self._load(self._row(hotter, row))
            self._row(colder, row).store(accepted.select(hot, cold))
            self._row(hotter, row).store(accepted.select(cold, hot))

    def _record(self, step: Value, column: Value) -> None:
        since, gap = step - self._whole("first_record"), self._whole("record_gap")
        with self.code.when((since >= 0) & (since % gap).equals(0)):
            rows = self.rungs * self.rows
            record = self._row(self._pointer("trace"), since // gap * rows).at(column)
            state = self._pointer("state").at(column)
            with self.code.repeat(rows) as row:
                self._row(record, row).store(self._load(self._row(state, row)))
