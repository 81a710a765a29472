//! Noticing which stand-ins a command opens.

use std::path::PathBuf;

#[cfg(target_os = "linux")]
pub struct Opens {
    /// With the number of each file's watch. `None` where the system would not watch.
    watching: Option<(std::os::fd::OwnedFd, Vec<i32>)>,
    files: usize,
}

#[cfg(target_os = "linux")]
impl Opens {
    pub fn watch(files: &[PathBuf]) -> Self {
        use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
        let start = || {
            let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
            let watches = files.iter().map(|file| {
                inotify::add_watch(&queue, file, WatchFlags::OPEN | WatchFlags::ONESHOT).ok()
            });
            watches
                .collect::<Option<Vec<_>>>()
                .map(|watches| (queue, watches))
        };
        Self {
            watching: (!files.is_empty()).then(start).flatten(),
            files: files.len(),
        }
    }

    /// For each file, whether it may have been opened.
    pub fn finish(self) -> Vec<bool> {
        use rustix::fs::inotify::{ReadFlags, Reader};
        let Some((queue, watches)) = self.watching else {
            return vec![true; self.files];
        };
        let (mut buffer, mut opened) = ([std::mem::MaybeUninit::uninit(); 4096], Vec::new());
        let mut events = Reader::new(&queue, &mut buffer);
        while let Ok(event) = events.next() {
            opened.extend(event.events().contains(ReadFlags::OPEN).then(|| event.wd()));
        }
        // The kernel takes several milliseconds to close it.
        std::thread::spawn(move || drop(queue));
        watches.iter().map(|watch| opened.contains(watch)).collect()
    }
}

/// A container's virtual machine does not tell.
#[cfg(not(target_os = "linux"))]
pub struct Opens(usize);

#[cfg(not(target_os = "linux"))]
impl Opens {
    pub fn watch(files: &[PathBuf]) -> Self {
        Self(files.len())
    }

    pub fn finish(self) -> Vec<bool> {
        vec![true; self.0]
    }
}
