"""Make an environment that also sees this Python's packages, even if it is one itself: FOLDER."""

import site
import sys
import sysconfig
import venv
from pathlib import Path

folder = Path(sys.argv[1]).absolute()
venv.create(folder, symlinks=True)
packages = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(folder)}))
(packages / "outer.pth").write_text(
    "\n".join([*site.getsitepackages(), site.getusersitepackages()])
)
