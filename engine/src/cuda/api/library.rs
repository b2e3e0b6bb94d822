//! Finds NVIDIA's libraries. cudarc asks the system's loader by name and panics if that fails, so
//! each is opened by its path first, which makes the loader know the name, and is then checked.

use std::path::{Path, PathBuf};
use std::{env, fs, mem};

use crate::error::{Error, Result};

/// The oldest and newest major versions of CUDA that the bindings can drive.
pub(super) const OLDEST_CUDA: usize = 12;
const NEWEST_CUDA: usize = 13;

pub(super) struct Library {
    pub title: &'static str,
    /// Its file's name, up to `.so`.
    pub stem: &'static str,
    /// Every function that is called, between spaces.
    pub symbols: &'static str,
    pub is_present: unsafe fn() -> bool,
    pub handle: unsafe fn() -> &'static libloading::Library,
}

impl Library {
    /// Loads a part of the toolkit, in a version that a driver for CUDA `major` can run.
    pub fn load_for(&self, major: usize, preferred: &[PathBuf], wheel: &str) -> Result<()> {
        let versions: Vec<_> = (OLDEST_CUDA..=major.min(NEWEST_CUDA)).rev().collect();
        self.load(&versions, preferred, &toolkit_remedy(major, wheel))
    }

    pub fn load(&self, versions: &[usize], preferred: &[PathBuf], remedy: &str) -> Result<()> {
        let Self { title, stem, .. } = self;
        let versioned = versions.iter().map(|version| format!("{stem}.so.{version}"));
        let names: Vec<_> = [format!("{stem}.so")].into_iter().chain(versioned).collect();

        // The empty folder leaves a bare name, which the system's loader looks up.
        let folders = preferred.iter().cloned().chain([PathBuf::new()]).chain(usual_folders());
        let mut paths = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
        let mut problem = format!("{title} ({}) was not found", names[1]);
        let found = paths.find(|path| {
            let outcome = keep_open(path);
            if let (Err(error), true) = (&outcome, path.exists()) {
                let cause = std::error::Error::source(error).unwrap_or(error);
                problem = format!("{title} cannot be loaded: {cause}");
            }
            outcome.is_ok()
        });
        // SAFETY: this opens the library as `keep_open` does.
        let Some(path) = found.filter(|_| unsafe { (self.is_present)() }) else {
            return Err(Error::Device(format!("{problem}; {remedy}")));
        };
        // NVRTC opens its builtins by name, and pip's folder is not on the loader's path.
        for companion in children(path.parent().unwrap_or(&path), &format!("{stem}-builtins.so")) {
            let _ = keep_open(&companion);
        }

        // SAFETY: the library is present, and the symbols are only looked up, not used.
        let lacks = |name: &&str| unsafe { (self.handle)().get::<*const ()>(*name).is_err() };
        match self.symbols.split_whitespace().find(lacks) {
            Some(name) => Err(Error::Device(format!("{title} is too old for {name}; {remedy}"))),
            None => Ok(()),
        }
    }

    /// Refuses a library of CUDA `own` that is too old for us, or too new for the driver.
    pub fn check_version(&self, own: usize, driver: usize, wheel: &str) -> Result<()> {
        if (OLDEST_CUDA..=driver).contains(&own) {
            return Ok(());
        }
        let (title, remedy) = (self.title, toolkit_remedy(driver, wheel));
        // A copy on the loader's path can win over the one in SAMPAN_CUDA_PATH.
        Err(Error::Device(format!(
            "{title} is of CUDA {own}, but the driver is for CUDA {driver}; {remedy}, or take the \
             other copy off the loader's path"
        )))
    }
}

fn toolkit_remedy(major: usize, wheel: &str) -> String {
    let major = major.min(NEWEST_CUDA);
    let package = match major {
        12 => format!("{wheel}-cu12"),
        _ => format!("'{wheel}=={major}.*'"),
    };
    format!(
        "install the CUDA {major} toolkit or run `pip install {package}`, and name the library's \
         folder in SAMPAN_CUDA_PATH if it is an unusual one"
    )
}

fn keep_open(path: &Path) -> Result<(), libloading::Error> {
    // SAFETY: opening a library runs its initialisers. It bears the name of one of NVIDIA's, in a
    // folder that the user or the system chose, and is never closed.
    unsafe { libloading::Library::new(path) }.map(mem::forget)
}

/// Those of a toolkit, and then those into which pip puts NVIDIA's wheels.
fn usual_folders() -> impl Iterator<Item = PathBuf> {
    let named = |variable| env::var_os(variable).map(PathBuf::from);
    let toolkits = [named("CUDA_HOME"), named("CONDA_PREFIX"), Some("/usr/local/cuda".into())];
    let toolkits =
        toolkits.into_iter().flatten().flat_map(|root| ["lib64", "lib"].map(|lib| root.join(lib)));

    let programs = env::var_os("PATH").unwrap_or_default();
    let prefixes: Vec<_> = (named("VIRTUAL_ENV").into_iter())
        .chain(env::split_paths(&programs).filter_map(|bin| Some(bin.parent()?.to_owned())))
        .chain(named("HOME").map(|home| home.join(".local")))
        .collect();
    let wheels = (prefixes.into_iter())
        .flat_map(|prefix| children(&prefix.join("lib"), "python3"))
        .flat_map(|python| ["site-packages", "dist-packages"].map(|site| python.join(site)))
        .flat_map(|site| children(&site.join("nvidia"), ""))
        .map(|package| package.join("lib"));
    toolkits.chain(wheels).filter(|folder| folder.is_absolute())
}

/// The entries of `folder` whose names start with `prefix`, in order.
fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<_> = matching.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
