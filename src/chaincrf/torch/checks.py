"""The checks that read tensor values. They run after a kernel, if it reports something suspect."""

import torch
from torch import Tensor

from chaincrf.tags.constraints import forbidden_move
from chaincrf.torch.interface import Chain, Objective, Spans, constrained_scores, positions_on
from chaincrf.torch.paths import path_scores


def may_read_values(tensor: Tensor) -> bool:
    """False where there are none yet: on the meta device, and while a CUDA graph is captured."""
    if tensor.is_cuda:
        with torch.cuda.device(tensor.device):
            return not torch.cuda.is_current_stream_capturing()
    return not tensor.is_meta


def _first(flags: Tensor) -> list[int] | None:
    """The index of the first true entry, if there is one."""
    found = flags.nonzero()
    return found[0].tolist() if len(found) else None


def _out_of_range(tags: Tensor, num_tags: int) -> Tensor:
    return (tags < 0) | (tags >= num_tags)


def find_faults(chain: Chain, objective: Objective) -> Tensor:
    """`Likelihood.suspect` in its tensor form, found without a read from the device."""
    on = positions_on(chain, objective)
    late, tags = ~positions_on(chain)[:, :1].all(), objective.tags
    stray = forbidden = torch.zeros_like(late)
    if tags is not None:
        stray = (on & _out_of_range(tags, len(chain.start))).any()
    if tags is not None and chain.constraints is not None:
        zeros = (part.new_zeros(()).expand(part.shape) for part in chain[:4])
        penalties = constrained_scores(Chain._make((*zeros, on, chain.constraints)))
        forbidden = path_scores(penalties, tags[:, None], on).isneginf().any()
    return torch.stack([late, stray, forbidden])


def first_position_is_on(mask: Tensor | None) -> None:
    if mask is not None and (place := _first(~mask[:, :1])):
        raise ValueError(
            f"mask of the first timestep must all be on, but it is off in row {place[0]}; "
            "CRF.loss and CRF.distribution take any mask"
        )


def tags_in_range(tags: Tensor, on: Tensor, num_tags: int) -> None:
    """`tags` is (B, L) or (B, n, L), and `on` broadcasts to it."""
    if place := _first(on & _out_of_range(tags, num_tags)):
        tag = int(tags[tuple(place)])
        remedy = "; CRF.loss cuts such positions out by default" if tag == -100 else ""
        raise ValueError(
            f"tag {tag} at row {place[0]}, position {place[-1]} is out of range: "
            f"expected 0 to {num_tags - 1} wherever the mask is on{remedy}"
        )


def path_is_allowed(tags: Tensor, on: Tensor, moves: Tensor, labels: list[str] | None) -> None:
    """Name the first move of `tags` that `moves` forbids. The tags must be in range."""
    rows, positions = on.nonzero(as_tuple=True)
    path = tags[rows, positions]
    opens = rows.diff(prepend=rows.new_full((1,), -1)) != 0
    closes = opens.roll(-1)
    # The row of `moves` after the transitions is the start: treat it as one more tag to leave.
    previous = path.roll(1).masked_fill(opens, len(moves) - 2)
    entered, ended = moves[previous, path], moves[-1, path] | ~closes
    place = _first(~(entered & ended))
    if place is None:
        return

    def name(tag: Tensor) -> str:
        return labels[int(tag)] if labels else f"tag {int(tag)}"

    i = place[0]
    if entered[i]:
        move = name(path[i]), "end"
    else:
        move = "start" if opens[i] else name(previous[i]), name(path[i])
    raise ValueError(forbidden_move(int(rows[i]), int(positions[i]), *move))


def every_row_has_a_path(best_scores: Tensor) -> None:
    place = _first(best_scores.isnan() | best_scores.isneginf())
    if place is None:
        return
    if best_scores[place[0]].isnan():
        raise ValueError(
            f"cannot decode row {place[0]}: its emissions or the transitions hold NaN or +inf"
        )
    raise ValueError(
        f"cannot decode row {place[0]}: -inf scores or the constraints rule out every path"
    )


def spans_in_range(chain: Chain, spans: Spans) -> None:
    batch, length, num_tags = chain.emissions.shape
    row, start, stop = spans.bounds.unbind(1)
    outside = (row < 0) | (row >= batch) | (start < 0) | (start > stop) | (stop > length)
    # A span outside the batch goes to a spare row, so that both checks share one read.
    edges, ones = row.new_zeros(batch + 1, length + 1), torch.ones_like(row)
    for edge, step in ((start, ones), (stop, -ones)):
        places = (row * (length + 1) + edge).masked_fill(outside, batch * (length + 1))
        edges.view(-1).scatter_add_(0, places, step)
    covered = (edges.cumsum(1)[:-1, :-1] > 0) & positions_on(chain)
    if not (outside.any() | (covered & _out_of_range(spans.tags, num_tags)).any()):
        return
    if place := _first(outside):
        raise ValueError(
            f"span {place[0]} is {tuple(spans.bounds[place[0]].tolist())}: expected (row, start, "
            f"stop) with 0 <= row < {batch} and 0 <= start <= stop <= {length}"
        )
    tags_in_range(spans.tags, covered, num_tags)


def bad_costs(cost: Tensor) -> Tensor:
    return ~(cost.isfinite() & (cost >= 0)) | (cost.diagonal() != 0).diag()


def cost_is_a_margin(cost: Tensor) -> None:
    if place := _first(bad_costs(cost)):
        raise ValueError(
            "cost must be finite and non-negative with a zero diagonal, "
            f"got {cost[tuple(place)].item()} at {place}"
        )
