"""The ETH (Pellegrini et al. 2009) and UCY (Lerner et al. 2007) pedestrian recordings."""

from pathlib import Path

from memmods.data.files import require
from memmods.data.own_tracks import read_tracks
from memmods.data.trajectories import Splits, Trajectories, concatenate

_PLACES = {
    "biwi_eth.txt": "eth",
    "biwi_hotel.txt": "hotel",
    "crowds_zara01.txt": "zara1",
    "crowds_zara02.txt": "zara2",
    "crowds_zara03.txt": None,
    "students001.txt": "univ",
    "students003.txt": "univ",
    "uni_examples.txt": None,
}
_ADVICE = (
    "copy the eight files of 'frame id x y' lines from experiments/pedestrians/raw/raw/all_data "
    "in github.com/StanfordASL/Trajectron-plus-plus"
)


def eth_ucy(folder: str | Path, held_out: str) -> Splits:
    """Read windows of 20 frames at stride 1, with one place held out for testing.

    The last fifth in time of every other recording validates, and no window crosses that cut.
    Velocity is the change from the previous frame, so a pedestrian's first frame is masked.

    Args:
        folder: Holds ``biwi_eth.txt`` and the seven other recordings.
        held_out: ``"eth"``, ``"hotel"``, ``"univ"``, ``"zara1"`` or ``"zara2"``.

    Shapes:
        - each split: ``(windows, 20, pedestrians in the fullest, 4)``, masked
    """
    places = sorted(set(filter(None, _PLACES.values())))
    if held_out not in places:
        raise ValueError(f"expected held_out among {places}, got {held_out!r}; choose one of them")
    train, valid, test = [], [], []
    for path in require(folder, _PLACES, _ADVICE):
        tracks = read_tracks(path, names=["frame", "id", "x", "y"])
        x, mask = tracks.x[:, 1:].float(), tracks.mask[:, 1:]
        cut = x.shape[1] * 4 // 5
        if _PLACES[path.name] == held_out:
            test.append(Trajectories(x, mask).windows(20, 1))
        else:
            train.append(Trajectories(x[:, :cut], mask[:, :cut]).windows(20, 1))
            valid.append(Trajectories(x[:, cut:], mask[:, cut:]).windows(20, 1))
    return Splits(*map(concatenate, (train, valid, test)))
