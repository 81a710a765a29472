//! What the state folder needs of a file system.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
}

pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600);
    options
}

/// What an operator writes under sudo must stay open to the server's account.
pub fn hand_over(file: &File, folder: &Path) -> io::Result<()> {
    match rustix::process::geteuid().is_root() {
        true => folder
            .metadata()
            .and_then(|owner| std::os::unix::fs::fchown(file, Some(owner.uid()), None)),
        false => Ok(()),
    }
}

/// What to do, if other accounts can read it.
pub fn mend_readable(path: &Path) -> Option<&'static str> {
    (path.metadata().ok()?.mode() & 0o077 != 0).then_some("run `chmod -R go-rwx` on it")
}

/// What to do, if any account can write to it.
pub fn mend_writable(path: &Path) -> Option<&'static str> {
    (path.metadata().ok()?.mode() & 0o002 != 0).then_some("run `chmod o-w` on it")
}

pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    file.read_at(buffer, offset)
}

pub fn write_start(file: &File, bytes: &[u8]) -> io::Result<()> {
    file.write_all_at(bytes, 0)
}

pub fn replace(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)
}

/// Gives a file or folder a second name.
pub fn link(original: &Path, name: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(original, name)
}

pub fn unlock(file: &File) -> io::Result<()> {
    file.unlock()
}

/// `None` if it was removed after it was opened.
pub fn length_if_linked(file: &File) -> io::Result<Option<u64>> {
    file.metadata()
        .map(|status| (status.nlink() > 0).then_some(status.len()))
}

/// Forces the names in a folder to disk.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

pub fn free_bytes(path: &Path) -> io::Result<u64> {
    Ok(rustix::fs::statvfs(path).map(|disk| disk.f_bavail * disk.f_frsize)?)
}

/// Changes when the machine restarts.
pub fn boot_id() -> String {
    let id = match cfg!(target_os = "macos") {
        true => std::process::Command::new("/usr/sbin/sysctl")
            .args(["-n", "kern.bootsessionuuid"])
            .output()
            .map(|output| output.stdout),
        false => fs::read("/proc/sys/kernel/random/boot_id"),
    };
    id.unwrap_or_default()
        .into_iter()
        .take(8)
        .map(char::from)
        .collect()
}

/// Gives a file that another program has rewritten its mode and owner again.
pub fn give(path: &Path, mode: u32, owner: Option<(u32, u32)>) -> io::Result<()> {
    let (user, group) = owner.unzip();
    std::os::unix::fs::lchown(path, user, group)?;
    std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode))
}

pub fn symlink_file(target: &Path, name: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, name)
}
