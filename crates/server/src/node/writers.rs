//! Telling whether a program has written to a file and not yet closed it, as in `generate > policy.yaml`.

pub(super) use self::system::Writers;

#[cfg(target_os = "linux")]
mod system {
    use std::collections::{HashMap, HashSet};
    use std::ffi::CString;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{self, Path};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    /// A directory's watch descriptor, and a file name in it.
    type DirectoryEntry = (i32, CString);

    #[derive(Debug)]
    pub(crate) struct Writers {
        events: Option<OwnedFd>,
        /// The watch descriptors of the files that were written and not closed.
        unclosed: HashSet<i32>,
        /// A new file can be written before it is watched, so its directory's events stand in for its own.
        /// These files were created and not closed. The value is whether they were written, which a link never is.
        created: HashMap<DirectoryEntry, bool>,
    }

    impl Default for Writers {
        fn default() -> Self {
            Self {
                events: inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok(),
                unclosed: HashSet::new(),
                created: HashMap::new(),
            }
        }
    }

    impl Writers {
        pub(crate) fn follow(&self, path: &Path) {
            self.watch(path);
            self.watch_directory(path);
        }

        /// The same number for as long as the path leads to the same file.
        fn watch(&self, path: &Path) -> Option<i32> {
            inotify::add_watch(self.events.as_ref()?, path, WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE).ok()
        }

        /// Watches the directory of the file that `path` resolves to, or of `path` if the file is missing.
        fn watch_directory(&self, path: &Path) -> Option<DirectoryEntry> {
            let path = path.canonicalize().or_else(|_| path::absolute(path)).ok()?;
            let flags = WatchFlags::CREATE
                | WatchFlags::MODIFY
                | WatchFlags::CLOSE_WRITE
                | WatchFlags::DELETE
                | WatchFlags::MOVE
                | WatchFlags::EXCL_UNLINK;
            let descriptor = inotify::add_watch(self.events.as_ref()?, path.parent()?, flags).ok()?;
            Some((descriptor, CString::new(path.file_name()?.as_bytes()).ok()?))
        }

        /// Call this at every poll: a log or a database in a watched directory would overflow the event queue.
        pub(crate) fn read_events(&mut self) {
            let Some(events) = &self.events else { return };
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut reader = inotify::Reader::new(events, &mut buffer);
            while let Ok(event) = reader.next() {
                let is_write = event.events().contains(ReadFlags::MODIFY);
                match event.file_name().map(|name| (event.wd(), name.to_owned())) {
                    Some(entry) if event.events().contains(ReadFlags::CREATE) => {
                        self.created.insert(entry, false);
                    }
                    Some(entry) if is_write => {
                        self.created.entry(entry).and_modify(|was_written| *was_written = true);
                    }
                    Some(entry) => drop(self.created.remove(&entry)),
                    None if is_write => drop(self.unclosed.insert(event.wd())),
                    // A lost close event would block reloads indefinitely.
                    None if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                        self.unclosed.clear();
                        self.created.clear();
                    }
                    None => drop(self.unclosed.remove(&event.wd())),
                }
            }
        }

        pub(crate) fn have_open(&self, path: &Path) -> bool {
            self.watch(path).is_some_and(|file| self.unclosed.contains(&file))
                || self.watch_directory(path).is_some_and(|entry| self.created.get(&entry) == Some(&true))
        }
    }
}

/// Other systems do not report it.
#[cfg(not(target_os = "linux"))]
mod system {
    #[derive(Debug, Default)]
    pub(crate) struct Writers {}

    impl Writers {
        pub(crate) fn follow(&self, _: &std::path::Path) {}

        pub(crate) fn read_events(&mut self) {}

        pub(crate) fn have_open(&self, _: &std::path::Path) -> bool {
            false
        }
    }
}
