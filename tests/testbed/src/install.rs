//! The user's cache, where each pinned package is installed once.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// `TIDEWIRE_CACHE`, or `tidewire` in the user's cache directory.
pub(crate) fn cache() -> Result<PathBuf> {
    let named = |variable| env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
    let directory = named("TIDEWIRE_CACHE")
        .or_else(|| Some(named("XDG_CACHE_HOME")?.join("tidewire")))
        .or_else(|| Some(named("HOME")?.join(".cache/tidewire")))
        .context("no home directory: set TIDEWIRE_CACHE to a directory for the test servers")?;
    fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
    Ok(directory.canonicalize()?)
}

/// The directory of `package`, filled by `install` unless an earlier call completed it.
pub(crate) fn once(package: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache()?;
    let lock = File::create(cache.join(format!("{package}.lock")))?;
    lock.lock()?;
    let directory = cache.join(package);
    let completed = directory.join(".installed");
    if !completed.exists() {
        eprintln!("Installing {package} into {}", cache.display());
        if directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        install(&directory).with_context(|| format!("cannot install {package}"))?;
        File::create(completed)?;
    }
    Ok(directory)
}

/// A directory for a server's data, removed when dropped. Not under /tmp: the engine refuses tmpfs.
pub(crate) fn scratch() -> Result<tempfile::TempDir> {
    let parent = cache()?.join("run");
    fs::create_dir_all(&parent)?;
    // The engine cannot start again with `.tmp` in its path.
    Ok(tempfile::Builder::new().prefix("own-").tempdir_in(parent)?)
}
