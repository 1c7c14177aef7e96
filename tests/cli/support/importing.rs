//! The rule that holds after every `import`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::{Output, World};

impl World {
    /// The text of every file outside the store.
    pub fn files(&self) -> BTreeMap<PathBuf, String> {
        let mut files = self.snapshot();
        files.retain(|path, _| !path.starts_with(self.home.join(".mcps-manager")));
        files
    }

    /// Checks that everything is managed and in sync, and that a refresh changes no byte.
    #[track_caller]
    pub fn assert_settled(&self) {
        let before = self.files();
        self.ok("status --check").hides("unmanaged");
        self.ok("deploy --refresh");
        self.ok("import -y").hides("->");
        assert_eq!(self.files(), before);
    }

    /// Imports files that hold no secret, and checks that they stay as they are and are settled.
    #[track_caller]
    pub fn import_untouched(&self) -> Output {
        let before = self.files();
        let output = self.ok("import -y");
        assert_eq!(self.files(), before);
        self.assert_settled();
        output
    }

    /// Writes the list, checks `files` in a teammate's clone, and returns a clone in which they were
    /// rebuilt from the list alone.
    #[track_caller]
    pub fn rebuilt_elsewhere(&self, files: &[&str]) -> Self {
        let texts: Vec<String> = files.iter().map(|file| self.read(file)).collect();
        self.ok("init");
        let clone = self.enter("clone").as_user("teammate");
        clone.copy_from(self, &["mcpsmgr.toml", "mcpsmgr.lock"]);
        clone.copy_from(self, files);
        clone.ok("sync --check");
        clone.ok("sync -y");
        assert_eq!(
            Vec::from_iter(files.iter().map(|file| clone.read(file))),
            texts
        );

        let rebuilt = self.enter("rebuilt").as_user("newcomer");
        rebuilt.copy_from(self, &["mcpsmgr.toml", "mcpsmgr.lock"]);
        rebuilt.ok("sync -y");
        assert_eq!(rebuilt.read("mcpsmgr.lock"), self.read("mcpsmgr.lock"));
        rebuilt
    }
}
