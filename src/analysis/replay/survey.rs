//! A first look at a recording's files: their order, the settings that the daemon had, and its clock.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tracing::info;

use super::recorded_settings;
use crate::autoscaler::settings::Settings;
use crate::autoscaler::time::Second;
use crate::config;
use crate::recording::pack::{BlocksRead, Lines};
use crate::recording::{Line, Reader};
use crate::revision::RevisionId;

pub struct Part<'a> {
    pub path: &'a Path,
    /// The file is kept open, since a daemon renames and replaces its files while a long recording is read. It is
    /// `None` for a pipe, which can be read only once, and so is not surveyed.
    file: Option<File>,
    /// The blocks that any part of the recording has given out.
    blocks_read: BlocksRead,
}

impl Part<'_> {
    /// The part's lines, without the blocks that a call for this part or another has given already.
    pub fn lines(&self) -> io::Result<Lines<impl BufRead>> {
        Ok(Lines::new(BufReader::new(self.read()?)).without_repeats(&self.blocks_read))
    }

    /// Reads the part from its beginning.
    fn read(&self) -> io::Result<Box<dyn Read + '_>> {
        let Some(mut file) = self.file.as_ref() else { return config::open(self.path) };
        file.rewind()?;
        Ok(Box::new(file))
    }

    fn look(&self) -> Result<Option<Reader<impl BufRead>>> {
        self.file.as_ref().map(|_| Ok(Reader::new(BufReader::new(self.read()?)).silent())).transpose()
    }

    fn first_second(&self) -> Result<Option<Second>> {
        Ok(self.look()?.map(|mut reader| reader.next_line()).transpose()?.flatten().map(|line| line.t()))
    }
}

/// Opens the files oldest first, however a shell has sorted their names. A file counts once, although a rotation can
/// show it under two names.
pub fn open_in_order(paths: &[PathBuf]) -> Result<Vec<Part<'_>>> {
    // If the limit cannot be raised, opening a file too many says so.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    let (mut parts, mut inodes, blocks_read) = (Vec::new(), HashSet::new(), BlocksRead::default());
    for path in paths {
        let file = path.is_file().then(|| File::open(path)).transpose();
        let file = file.with_context(|| path.display().to_string())?;
        let found = file.as_ref().and_then(|file| file.metadata().ok());
        if found.is_none_or(|found| inodes.insert((found.dev(), found.ino()))) {
            parts.push(Part { path, file, blocks_read: blocks_read.clone() });
        }
    }
    // A single file is not dated, so that `unpack` can show one whose first line is bad.
    if parts.len() == 1 {
        return Ok(parts);
    }
    let mut dated = Vec::new();
    for part in parts {
        // Of parts that begin in the same second, packed ones are oldest, and count up; the others count down.
        let extension = part.path.extension().and_then(|it| it.to_str());
        let packed = (extension == Some("pack")).then_some(part.path);
        let number = extension.and_then(|it| it.parse::<u32>().ok());
        let first = part.first_second().with_context(|| part.path.display().to_string())?;
        dated.push(((first, packed.is_none(), packed, std::cmp::Reverse(number)), part));
    }
    dated.sort_by_key(|&(key, _)| key);
    Ok(dated.into_iter().map(|(_, part)| part).collect())
}

/// The latest `t` that may be at or before `wall` by the machine's clock, which can be set back. It is unknown for a
/// pipe, and for a recording with a fault, which the replay then reports.
pub fn latest_time_of(wall: Second, parts: &[Part], only: Option<&RevisionId>) -> Option<Second> {
    let mut least_offset = 0;
    for part in parts {
        let mut reader = part.look().ok()??;
        reader.prefer(only);
        while let Some(line) = reader.next_with_wall_offset().ok()? {
            if let Line::Sample(sample) = line {
                least_offset = sample.seen.wall_offset_seconds.min(least_offset);
            }
        }
    }
    Some(wall + -least_offset)
}

/// Takes out of `asked` the revisions whose settings the daemon had at some time. For them the config
/// is the daemon's own, and a replay follows its reloads.
pub fn drop_the_daemons_own(parts: &[Part], asked: &mut HashMap<RevisionId, Settings>) -> Result<()> {
    let mut recorded: HashMap<RevisionId, Vec<Settings>> = HashMap::new();
    for part in parts.iter().filter(|_| !asked.is_empty()) {
        let Some(mut reader) = part.look()? else { continue };
        // What is wrong with a file is said when the replay gets there.
        while let Ok(Some(line)) = reader.next_event() {
            if let Line::Event(_, event) = &line
                && let Ok(Some((id, settings))) = recorded_settings(event)
            {
                let versions = recorded.entry(id.clone()).or_default();
                versions.extend((!versions.contains(&settings)).then_some(settings));
            }
        }
    }
    asked.retain(|id, settings| {
        let versions = recorded.get(id).filter(|versions| versions.contains(settings));
        if versions.is_some_and(|versions| versions.len() > 1) {
            info!("{id}: following the daemon's changes of settings; --ignore-recorded-settings uses the config's throughout");
        }
        versions.is_none()
    });
    Ok(())
}
