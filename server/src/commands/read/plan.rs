//! Where each document's output goes in a folder, and whether it is there already.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};

use super::draft::{Target, is_output};
use super::formats::Format;
use super::sources::Source;
use super::stamp::Stamp;
use super::summary::{Summary, printable};

/// A document that is to be read.
pub struct Job {
    pub source: Source,
    /// `None` is for standard output.
    pub target: Option<Target>,
}

pub struct Plan<'a, F> {
    pub folder: &'a Path,
    pub format: &'a F,
    /// The stamp of the models and the options.
    pub settings: Stamp,
    pub overwrites: bool,
}

impl<F: Format> Plan<'_, F> {
    /// The documents that are not done. It fails if an output would replace another, or an input.
    pub fn jobs(
        &self,
        sources: Vec<Source>,
        model_files: &[PathBuf],
        summary: &mut Summary,
    ) -> Result<Vec<Job>> {
        let (mut all, mut seen) = (Vec::new(), HashSet::new());
        for source in sources {
            // A file may be named twice, as by its folder and by itself.
            let real = source.path.canonicalize().unwrap_or_else(|_| source.path.clone());
            if seen.insert((real, source.name.clone())) {
                all.push((self.target(&source), source));
            }
        }
        check_collisions(&all)?;
        check_inputs(&all, model_files)?;

        let mut jobs = Vec::new();
        for (target, source) in all {
            let foreign = target.paths().find(|path| path.exists() && !is_output(path));
            match foreign {
                Some(path) if !self.overwrites => {
                    let path = path.display();
                    let problem = anyhow!("{path} is not this command's; --overwrite replaces it");
                    summary.fail(&source, problem);
                }
                None if !self.overwrites && target.is_done() => summary.skip(),
                _ => jobs.push(Job { source, target: Some(target) }),
            }
        }
        Ok(jobs)
    }

    fn target(&self, source: &Source) -> Target {
        let path = self.folder.join(&source.name);
        // Nothing tells whether a stream holds what it held before.
        let is_file = !source.is_stdin() && source.path.is_file();
        Target {
            file: path.with_added_extension(F::EXTENSION),
            pictures: self.format.picture_folder(source).map(|name| path.with_file_name(name)),
            stamp: is_file.then(|| Stamp::of(&[&source.path], self.settings)),
        }
    }
}

/// Fails if two documents would be written to one path, or one of them below the other's.
fn check_collisions(all: &[(Target, Source)]) -> Result<()> {
    let outputs = || {
        let numbered = all.iter().enumerate();
        numbered.flat_map(|(index, (target, _))| target.paths().map(move |path| (path, index)))
    };
    let owners: HashMap<&Path, usize> = outputs().collect();
    for (path, index) in outputs() {
        for path in path.ancestors() {
            if let Some(&other) = owners.get(path).filter(|&&other| other != index) {
                let (one, other) = (all[index].1.path.display(), all[other].1.path.display());
                bail!(printable(format_args!(
                    "{one} and {other} would both be written to {}: read them into separate \
                     folders, or name a folder that holds both",
                    path.display()
                )));
            }
        }
    }
    Ok(())
}

/// Fails if an output is an input under any name, or is a folder of pictures with an input in it.
fn check_inputs(all: &[(Target, Source)], model_files: &[PathBuf]) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|it: Metadata| (it.dev(), it.ino()));
    let outputs = all.iter().flat_map(|(target, _)| target.paths());
    let outputs: HashMap<_, _> = outputs.filter_map(|path| Some((identity(path)?, path))).collect();
    let documents = all.iter().map(|(_, source)| match source.is_stdin() {
        true => Path::new("/dev/stdin"),
        false => &source.path,
    });
    for input in documents.chain(model_files.iter().map(PathBuf::as_path)) {
        let real = input.canonicalize().unwrap_or_default();
        if let Some(output) = real.ancestors().take(2).find_map(|it| outputs.get(&identity(it)?)) {
            let (output, input) = (output.display(), input.display());
            bail!(printable(format_args!(
                "{output} would be written over the input {input}: name another --output"
            )));
        }
    }
    Ok(())
}
