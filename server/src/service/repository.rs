//! The models being served.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use sampan_engine::{Engine, LoadOptions, Model};
use tracing::{error, info};

use super::layout::{self, Candidate, Layout, ONLY_VERSION};
use super::{Error, ErrorKind, Result};

pub struct ServedModel {
    pub name: String,
    pub version: String,
    pub model: Model,
    pub options: LoadOptions,
}

#[derive(Default)]
pub struct Repository {
    models: BTreeMap<String, Arc<ServedModel>>,
}

impl Repository {
    /// The digit classifier that is part of the binary.
    pub fn demo(engine: &Engine, options: &LoadOptions) -> anyhow::Result<Self> {
        let program = include_bytes!("../../demo/digits.pdmodel");
        let parameters = include_bytes!("../../demo/digits.pdiparams");
        let model = engine.load_bytes(program, parameters, options)?;
        let mut repository = Self::default();
        repository.insert("digits", ONLY_VERSION, model, options);
        Ok(repository)
    }

    /// Loads what it can of the models under `path`, and fails only if that is nothing.
    pub fn open(engine: &Engine, path: &Path, options: &LoadOptions) -> anyhow::Result<Self> {
        let mut repository = Self::default();
        match layout::discover(path)? {
            Layout::Single(candidate) => repository.load(engine, &candidate, options)?,
            Layout::Several(candidates) => {
                for candidate in &candidates {
                    if let Err(error) = repository.load(engine, candidate, options) {
                        error!(model = ?candidate.name, error = ?error.to_string(), "not serving");
                    }
                }
            }
        }
        ensure!(
            !repository.models.is_empty(),
            "nothing in {} can be served; expected a Paddle model, or NAME/ or NAME/VERSION/ \
             folders that hold one",
            path.display()
        );
        Ok(repository)
    }

    /// Loads the highest version that works.
    fn load(
        &mut self,
        engine: &Engine,
        Candidate { name, versions }: &Candidate,
        options: &LoadOptions,
    ) -> sampan_engine::Result<()> {
        let mut versions = versions.iter().peekable();
        while let Some((version, path)) = versions.next() {
            match engine.load(path, options) {
                Ok(model) => {
                    self.insert(name, *version, model, options);
                    break;
                }
                Err(error) if versions.peek().is_none() => return Err(error),
                Err(error) => {
                    error!(model = ?name, version, error = ?error.to_string(), "skipping a version");
                }
            }
        }
        Ok(())
    }

    fn insert(&mut self, name: &str, version: u64, model: Model, options: &LoadOptions) {
        info!(model = ?name, version, "loaded");
        let (version, options) = (version.to_string(), options.clone());
        let served = ServedModel { name: name.into(), version, model, options };
        self.models.insert(name.into(), Arc::new(served));
    }

    pub fn get(&self, name: &str, version: &str) -> Result<&Arc<ServedModel>> {
        let problem = match self.models.get(name) {
            Some(served) if version.is_empty() || version == served.version => return Ok(served),
            Some(served) => {
                format!("model {name:?} is served at version {}, not {version:?}", served.version)
            }
            None => format!("there is no model {name:?}; the models are {:?}", self.models.keys()),
        };
        Err(Error::new(ErrorKind::NotFound, problem))
    }

    pub fn models(&self) -> impl Iterator<Item = &ServedModel> {
        self.models.values().map(Arc::as_ref)
    }
}
