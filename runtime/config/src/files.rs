//! Reads YAML files and folders, and reports each mistake with its file and line.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use acequia_sdk::Error;
use acequia_sdk::settings::{Problem, Settings};
use serde_json::Value;

use crate::{Connector, Validator, references, registry, shape, yaml};

const FILE_MAX_BYTES: u64 = 4 * 1024 * 1024;

/// Finding a mistake's line reads its file again, so a file that is wrong throughout is not listed in full.
const MISTAKES_MAX: usize = 20;

/// A valid connector from a file.
pub struct Declared {
    pub connector: Connector,
    /// As written, with its references unresolved and its secrets not yet sealed.
    pub config: Value,
    pub file: PathBuf,
}

/// Each displays as one line that starts with `file:line:`.
#[derive(Debug, Default)]
pub struct Mistakes(pub Vec<Error>);

impl Mistakes {
    fn add(&mut self, place: impl Display, message: impl Display) {
        self.0.push(Error::needs_operator(message).context(place));
    }
}

/// Loads every connector in these files, and in the `.yaml` and `.yml` files below these folders. In a folder
/// it passes over hidden names, `worker.yaml` and `own_files`.
pub fn load_connectors(
    paths: &[PathBuf],
    own_files: &[PathBuf],
    validator: &Validator,
) -> Result<Vec<Declared>, Mistakes> {
    let mut search =
        Search { seen: own_files.iter().filter_map(|file| file.canonicalize().ok()).collect(), ..Search::default() };
    paths.iter().for_each(|path| search.visit(path));
    let Search { files, mut mistakes, .. } = search;
    let (mut declared, mut files_by_name) = (Vec::new(), HashMap::new());
    for path in &files {
        let Some(file) = YamlFile::read(path, &mut mistakes) else { continue };
        for (index, config) in file.documents.iter().enumerate().filter(|(_, config)| !config.is_null()) {
            let connector = validator.validate(config).and_then(|connector| {
                let Some(first) = files_by_name.insert(connector.name.clone(), path) else { return Ok(connector) };
                let message = format!("`{}` also names a connector in {}; rename one", connector.name, first.display());
                Err(vec![Problem::new(&["name"], message)])
            });
            match connector {
                Ok(connector) => declared.push(Declared { connector, config: config.clone(), file: path.clone() }),
                Err(problems) => file.report(index, problems, &mut mistakes),
            }
        }
    }
    if mistakes.0.is_empty() { Ok(declared) } else { Err(mistakes) }
}

/// Loads a file that holds one `T`, such as the worker's settings.
pub fn load_settings<T: Settings>(path: &Path) -> Result<T, Mistakes> {
    let mut mistakes = Mistakes::default();
    let Some(file) = YamlFile::read(path, &mut mistakes) else { return Err(mistakes) };
    if let Some(extra) = file.documents.iter().skip(1).position(|document| !document.is_null()) {
        file.report(extra + 1, vec![Problem::new(&[], "settings are one document; remove the `---`")], &mut mistakes);
        return Err(mistakes);
    }
    let document = file.documents.first().cloned().unwrap_or_default();
    let conforming = shape::conform(document, &shape::schema_of::<T>(), references::resolve);
    conforming.and_then(|value| registry::checked(&value)).map_err(|problems| {
        file.report(0, problems, &mut mistakes);
        mistakes
    })
}

#[derive(Default)]
struct Search {
    files: Vec<PathBuf>,
    /// Real paths, so that a file named twice is loaded once and a link cannot lead in a circle.
    seen: HashSet<PathBuf>,
    mistakes: Mistakes,
}

impl Search {
    fn visit(&mut self, path: &Path) {
        if let Err(error) = self.try_visit(path) {
            self.mistakes.add(path.display(), format!("cannot be read: {error}; check the path and its permissions"));
        }
    }

    fn try_visit(&mut self, path: &Path) -> std::io::Result<()> {
        let is_folder = path.metadata()?.is_dir();
        // A pipe, as in `run <(…)`, has no real path.
        if !self.seen.insert(path.canonicalize().unwrap_or_else(|_| path.to_owned())) {
            return Ok(());
        }
        if !is_folder {
            self.files.push(path.to_owned());
            return Ok(());
        }
        let mut entries = fs::read_dir(path)?.collect::<Result<Vec<_>, _>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let name = entry.file_name().to_string_lossy().to_lowercase();
            let is_config = (name.ends_with(".yaml") || name.ends_with(".yml")) && name != "worker.yaml";
            if !name.starts_with('.') && (is_config || entry.path().is_dir()) {
                self.visit(&entry.path());
            }
        }
        Ok(())
    }
}

struct YamlFile<'a> {
    path: &'a Path,
    text: String,
    documents: Vec<Value>,
}

impl<'a> YamlFile<'a> {
    fn read(path: &'a Path, mistakes: &mut Mistakes) -> Option<Self> {
        let text = references::read_bounded(path, FILE_MAX_BYTES);
        let text = text.map_err(|cause| mistakes.add(path.display(), cause)).ok()?;
        let documents = yaml::parse(&text);
        let documents =
            documents.map_err(|error| mistakes.add(format!("{}:{}", path.display(), error.line), error.message));
        Some(Self { path, documents: documents.ok()?, text })
    }

    fn report(&self, document: usize, problems: Vec<Problem>, mistakes: &mut Mistakes) {
        let room = MISTAKES_MAX.saturating_sub(mistakes.0.len());
        let locate = |problem: Problem| (yaml::line_of(&self.text, document, &problem.path), problem);
        let mut located: Vec<_> = problems.into_iter().take(room).map(locate).collect();
        located.sort_by_key(|(line, _)| *line);
        for (line, problem) in located {
            mistakes.add(format!("{}:{line}", self.path.display()), problem);
        }
    }
}
