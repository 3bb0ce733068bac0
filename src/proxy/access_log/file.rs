//! Where the access log's lines go: standard output, or the file that has a path at the moment.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

/// Paths and clients' addresses are not for every user of the machine.
const MODE: u32 = 0o640;
/// A pipe takes a write of this size in one piece, so that other writers cannot tear a line.
const MAX_PIPE_WRITE: usize = 4096;
/// logrotate creates the next file just after it has renamed the last, and complains if one is there.
const TIME_TO_ROTATE: Duration = Duration::from_millis(50);
/// The pause before another write to a full pipe.
const RETRY: Duration = Duration::from_millis(10);

pub struct LogFile {
    /// `None` for standard output.
    path: Option<PathBuf>,
    file: File,
    /// A write failed in the middle of a line.
    is_torn: bool,
}

impl LogFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        if path == Path::new("-") {
            return Ok(Self {
                path: None,
                file: io::stdout().as_fd().try_clone_to_owned()?.into(),
                is_torn: false,
            });
        }
        // Appending leaves no hole in a file that is truncated. A FIFO without a reader would block the open.
        let file = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(MODE)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        Ok(Self { path: Some(path.to_owned()), file, is_torn: false })
    }

    /// Takes what it has written off `lines`.
    pub fn write(&mut self, lines: &mut &[u8]) -> io::Result<()> {
        let opened = self.file.metadata()?;
        self.follow_the_path(&opened)?;
        if self.is_torn {
            self.write_all(&mut &b"\n"[..])?;
        }
        while !lines.is_empty() {
            let length = if opened.is_file() { lines.len() } else { length_for_a_pipe(lines) };
            let mut piece = &lines[..length];
            let result = self.write_all(&mut piece);
            *lines = &lines[length - piece.len()..];
            result?;
        }
        Ok(())
    }

    /// If the path has another file or none, opens that. While it cannot, a file that was only renamed is kept.
    fn follow_the_path(&mut self, opened: &Metadata) -> io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        match fs::metadata(path) {
            Ok(named) if (named.dev(), named.ino()) == (opened.dev(), opened.ino()) => return Ok(()),
            Ok(_) => {}
            Err(_) => sleep(TIME_TO_ROTATE),
        }
        match Self::open(path) {
            Ok(next) => *self = next,
            Err(error) if opened.nlink() == 0 => return Err(error),
            Err(_) => {}
        }
        Ok(())
    }

    fn write_all(&mut self, bytes: &mut &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.file.write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => (self.is_torn, *bytes) = (bytes[written - 1] != b'\n', &bytes[written..]),
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    sleep(RETRY)
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// The length of the whole lines that fit in one write, or else of the first.
fn length_for_a_pipe(lines: &[u8]) -> usize {
    let last = memchr::memrchr(b'\n', &lines[..lines.len().min(MAX_PIPE_WRITE)]);
    last.or_else(|| memchr::memchr(b'\n', lines)).map_or(lines.len(), |end| end + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_follow_the_path_through_every_way_of_rotating() {
        let directory = tempfile::tempdir().unwrap();
        let [path, old] = ["access.log", "access.log.1"].map(|name| directory.path().join(name));
        let mut file = LogFile::open(&path).unwrap();
        let rename = || fs::rename(&path, &old).unwrap();
        let create = || drop(File::create(&path).unwrap());
        let delete = || fs::remove_file(&path).unwrap();
        let rename_and_create = || (rename(), create()).1;
        let ways: [&dyn Fn(); 4] = [&rename_and_create, &create, &rename, &delete];
        for rotate in ways {
            file.write(&mut &b"before\n"[..]).unwrap();
            rotate();
            file.write(&mut &b"after\n"[..]).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), "after\n");
        }
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o007, 0);

        drop(directory);
        let mut lost = &b"lost\n"[..];
        assert!(file.write(&mut lost).is_err() && !lost.is_empty());
    }
}
