"""The Conan 2 recipe. `./run check-all conan` creates the package and tests it."""

import re
from pathlib import Path

from conan import ConanFile
from conan.tools.build import check_min_cppstd
from conan.tools.cmake import CMake, CMakeToolchain, cmake_layout


class Optx(ConanFile):  # type: ignore[misc]
    name = "optx"
    description = "optax for C++20"
    package_type = "library"
    settings = "os", "arch", "compiler", "build_type"
    options = {"shared": [True, False]}
    default_options = {"shared": False}
    exports_sources = "CMakeLists.txt", "cmake/*", "include/*", "src/*"
    test_package_folder = "tests/package/conan"

    def set_version(self) -> None:
        text = Path(self.recipe_folder, "CMakeLists.txt").read_text(encoding="utf-8")
        self.version = re.findall(r"project\(optx VERSION (\S+)", text)[0]

    def validate(self) -> None:
        check_min_cppstd(self, 20)

    def layout(self) -> None:
        cmake_layout(self)

    def generate(self) -> None:
        toolchain = CMakeToolchain(self)
        toolchain.cache_variables.update(BUILD_TESTING=False, OPTX_BUILD_CLI=False, OPTX_BUILD_MPI=False)
        toolchain.generate()

    def build(self) -> None:
        cmake = CMake(self)
        cmake.configure()
        cmake.build()

    def package(self) -> None:
        CMake(self).install()

    def package_info(self) -> None:
        """Users get optx's own CMake package, which finds the dependencies as the build did."""
        self.cpp_info.set_property("cmake_find_mode", "none")
        self.cpp_info.builddirs = ["lib/cmake/optx"]
        self.cpp_info.libs = ["optx"]
