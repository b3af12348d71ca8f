"""Installs aclnn_gpu_autoload.pth beside the package, which pyproject.toml cannot express."""

from setuptools import setup
from setuptools.command.build_py import build_py

PTH = "aclnn_gpu_autoload.pth"


class BuildWithPth(build_py):
    def run(self) -> None:
        super().run()
        editable_wheel = self.get_finalized_command("install").install_lib
        self.copy_file(PTH, editable_wheel if self.editable_mode else self.build_lib)

    def get_source_files(self) -> list[str]:
        return [*super().get_source_files(), PTH]


setup(cmdclass={"build_py": BuildWithPth})
