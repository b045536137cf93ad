"""A large Dataset is never all in memory."""

import subprocess
import sys

import pytest

# Linux counts memory in KiB. The figures are the peaks of Python before and after fit, and that of
# the program.
SCRIPT = """
import resource, torch, assay

class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return 43_700  # 2 GiB
    def __getitem__(self, row):
        return torch.rand(3, 64, 64, generator=torch.Generator().manual_seed(row)), row % 10

module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 64 * 64, 10))
module(Noise()[0][0][None]).sum().backward()
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
assay.fit(module, Noise(), epochs=1, progress=False)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before, max(peaks))
"""

# A child's own count starts from its parent's memory, so the program's peak is read from /proc.
WATCHER = """
import pathlib, threading, time
peaks = [0]
def watch():
    while not time.sleep(0.05):
        try:
            for children in pathlib.Path("/proc/self/task").glob("*/children"):
                for child in children.read_text().split():
                    status = pathlib.Path("/proc", child, "status").read_text()
                    if status.split()[1].startswith("assay"):
                        peaks.append(int(status.split("VmHWM:")[1].split()[0]))
        except (OSError, IndexError):
            pass  # The child has just ended.
threading.Thread(target=watch, daemon=True).start()
"""


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_dataset_of_two_gibibytes_takes_little_memory():
    printed = subprocess.check_output([sys.executable, "-c", WATCHER + SCRIPT], text=True)
    python, program = (int(kibibytes) * 1024 / 1e6 for kibibytes in printed.split())
    print(f"fit takes {python:.0f} MB more in Python, and the program takes {program:.0f} MB")
    assert program > 0 and python + program < 500
