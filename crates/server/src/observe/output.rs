//! The file or pipe that a log is written to.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, thread};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Destination {
    Stdout,
    Stderr,
    File(PathBuf),
}

impl Destination {
    pub(super) fn named(name: &Path, resolve: impl FnOnce(&Path) -> PathBuf) -> Option<Self> {
        match name.to_str() {
            Some("off" | "false") => None,
            Some("stdout" | "-" | "true" | "on") => Some(Self::Stdout),
            _ => Some(Self::File(resolve(name))),
        }
    }

    fn open(&self) -> io::Result<File> {
        match self {
            Self::Stdout => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            Self::Stderr => io::stderr().as_fd().try_clone_to_owned().map(File::from),
            Self::File(path) => File::options().append(true).create(true).mode(0o640).open(path),
        }
    }

    /// Whether `file` has been moved or deleted, as by rotation.
    fn has_left(&self, file: &File) -> bool {
        let identity = |found: io::Result<fs::Metadata>| found.ok().map(|found| (found.dev(), found.ino()));
        matches!(self, Self::File(path) if identity(fs::metadata(path)) != identity(file.metadata()))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stdout => f.write_str("on standard output"),
            Self::Stderr => f.write_str("on standard error"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// Removes a log file that was created for a policy which is then rejected.
#[derive(Debug, Default)]
pub(crate) struct CreatedFile(Option<PathBuf>);

impl CreatedFile {
    /// Call this before `destination` is opened.
    pub(super) fn if_missing(destination: &Destination) -> Self {
        match destination {
            Destination::File(path) if fs::symlink_metadata(path).is_err() => Self(Some(path.clone())),
            _ => Self(None),
        }
    }

    pub(crate) fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for CreatedFile {
    fn drop(&mut self) {
        // Another node may have opened the same path and written to it.
        if let Some(path) = self.0.take().filter(|path| fs::metadata(path).is_ok_and(|file| file.len() == 0))
        {
            fs::remove_file(path).ok();
        }
    }
}

#[derive(Debug)]
pub(super) struct Output {
    destination: Destination,
    file: Option<File>,
    /// A failure left half a line, which must not spoil the next.
    is_mid_line: bool,
}

impl Output {
    /// A named pipe is opened by the first write, since that waits for a reader.
    pub(super) fn new(destination: Destination) -> io::Result<Self> {
        let is_pipe = matches!(&destination, Destination::File(path)
            if fs::metadata(path).is_ok_and(|found| found.file_type().is_fifo()));
        let file = (!is_pipe).then(|| destination.open()).transpose()?;
        Ok(Self { destination, file, is_mid_line: false })
    }

    /// Opens the destination if it is not open, or if its path now leads to another file or to none.
    pub(super) fn reopen(&mut self) -> io::Result<()> {
        if self.file.as_ref().is_none_or(|file| self.destination.has_left(file)) {
            (self.file, self.is_mid_line) = (Some(self.destination.open()?), false);
        }
        Ok(())
    }

    /// On failure, `rest` is what was not written.
    pub(super) fn write(&mut self, rest: &mut &[u8]) -> io::Result<()> {
        // Rotation may not have handed over the new file yet, and the old one loses nothing.
        if let Err(error) = self.reopen()
            && self.file.is_none()
        {
            return Err(error);
        }
        let mut file = self.file.as_ref().expect("it was opened above");
        if self.is_mid_line {
            file.write_all(b"\n")?;
            self.is_mid_line = false;
        }
        while !rest.is_empty() {
            match file.write(rest) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(length) => (self.is_mid_line, *rest) = (rest[length - 1] != b'\n', &rest[length..]),
                Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {
                    thread::sleep(Duration::from_millis(1));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
