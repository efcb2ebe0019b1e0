"""Every architecture, by the name that the catalogue and ONNX files know it by."""

from rs_export.generators.base import Generator
from rs_export.generators.baselines import Espcn, Fcn, Fsrcnn, Srcnn, Srgan, Vdsr
from rs_export.generators.cloud import CloudNet
from rs_export.generators.compact import Compact
from rs_export.generators.edge import EdgeNet
from rs_export.generators.rrdb import Rrdb
from rs_export.generators.wavelet import WaveletNet

ARCHITECTURES: dict[str, type[Generator]] = {
    kind.__name__: kind
    for kind in (
        Rrdb,
        EdgeNet,
        WaveletNet,
        CloudNet,
        Compact,
        Srgan,
        Srcnn,
        Fsrcnn,
        Espcn,
        Vdsr,
        Fcn,
    )
}
