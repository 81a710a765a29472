//! The names and kinds of what builds and package managers make.

use std::path::Path;

/// All in such a folder comes from a tool, whatever it looks like.
const TOOL_FOLDERS: &[&str] = &[
    "node_modules",
    "bower_components",
    "site-packages",
    "__pycache__",
    "__pypackages__",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    ".hypothesis",
    ".tox",
    ".nox",
    ".eggs",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".astro",
    ".angular",
    ".turbo",
    ".vite",
    ".parcel-cache",
    ".docusaurus",
    ".sass-cache",
    ".nyc_output",
    ".gradle",
    ".dart_tool",
    ".zig-cache",
    "zig-cache",
    ".stack-work",
    "dist-newstyle",
    "elm-stuff",
    "CMakeFiles",
    "autom4te.cache",
    ".deps",
    ".libs",
    "DerivedData",
    "htmlcov",
];
/// Builds write to these. People may too, so data in them is not output.
const BUILD_FOLDERS: &[&str] = &[
    "target",
    "build",
    "_build",
    ".build",
    "builddir",
    "dist",
    "out",
    ".output",
    "obj",
    "coverage",
    "zig-out",
    "_site",
    "storybook-static",
    "playwright-report",
    "test-results",
];
/// A file that a tool puts at the top of a folder that it fills.
pub const TAGS: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg", "CMakeCache.txt"];

const BUILT_ENDINGS: &[&str] = &[
    "o",
    "a",
    "so",
    "lo",
    "la",
    "d",
    "gch",
    "pch",
    "gcda",
    "gcno",
    "profraw",
    "dylib",
    "dll",
    "exe",
    "rlib",
    "rmeta",
    "class",
    "pyc",
    "pyo",
    "pyd",
    "beam",
    "elc",
    "hi",
    "tsbuildinfo",
];
const BUILT_NAMES: &[&str] = &[
    ".coverage",
    "coverage.xml",
    "lcov.info",
    ".eslintcache",
    ".DS_Store",
];
const DATA_ENDINGS: &[&str] = &[
    "db",
    "db-wal",
    "sqlite",
    "sqlite3",
    "sqlite-wal",
    "sqlite3-wal",
    "duckdb",
    "rdb",
    "dump",
    "ckpt",
    "pt",
    "pth",
    "safetensors",
    "gguf",
    "pem",
    "key",
    "jks",
    "keystore",
    "p12",
    "env",
    "tfstate",
    "docx",
    "xlsx",
    "pptx",
    "odt",
    "ods",
    "psd",
    "xcf",
];
/// ELF, Mach-O, a static library, and WebAssembly.
const PROGRAM_STARTS: &[&[u8]] = &[
    b"\x7fELF",
    b"\xcf\xfa\xed\xfe",
    b"\xca\xfe\xba\xbe",
    b"!<arch>\n",
    b"\0asm",
];

fn name(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}

fn has_ending(path: &Path, endings: &[&str]) -> bool {
    name(path)
        .rsplit_once('.')
        .is_some_and(|(_, ending)| endings.contains(&ending))
}

pub fn is_tool_folder(path: &Path) -> bool {
    TOOL_FOLDERS.contains(&name(path)) || has_ending(path, &["egg-info", "dSYM"])
}

pub fn is_build_folder(path: &Path) -> bool {
    BUILD_FOLDERS.contains(&name(path)) || name(path).starts_with("cmake-build-")
}

/// Where .NET builds to. The rest of `bin` may be a person's scripts.
pub fn is_dotnet_folder(path: &Path) -> bool {
    path.ends_with("bin/Debug") || path.ends_with("bin/Release")
}

pub fn is_built_file(path: &Path) -> bool {
    has_ending(path, BUILT_ENDINGS)
        || BUILT_NAMES.contains(&name(path))
        || name(path).contains(".so.")
}

pub fn is_data(path: &Path) -> bool {
    let stem = name(path)
        .trim_end_matches(".md")
        .trim_end_matches(".txt")
        .to_ascii_lowercase();
    has_ending(path, DATA_ENDINGS)
        || ["notes", "todo"].contains(&stem.as_str())
        || name(path).starts_with(".env")
        || name(path).ends_with("-keypair.json")
}

pub fn is_program(start: &[u8]) -> bool {
    PROGRAM_STARTS.iter().any(|magic| start.starts_with(magic))
}
