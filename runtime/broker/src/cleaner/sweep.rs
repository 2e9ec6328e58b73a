//! Removes the files that no partition uses, and the folders of deleted topics.

use acequia_sdk::TopicId;

use super::Cleaner;
use crate::error::Result;

impl Cleaner<'_> {
    pub(super) fn sweep(&mut self) -> Result<()> {
        let mut topics = std::mem::take(&mut *self.store.chores.litter.lock());
        // It stays set if this sweep fails, as the topics that were taken would be forgotten.
        if std::mem::replace(&mut self.suspects_all, true) {
            topics.extend(self.store.files.topics()?);
        }
        topics.into_iter().try_for_each(|id| self.sweep_topic(id))?;
        self.suspects_all = false;
        Ok(())
    }

    fn sweep_topic(&self, id: TopicId) -> Result<()> {
        let files = &self.store.files;
        self.store.check_running()?;
        // A folder comes after its topic and no id is used twice, so one without a topic is a deleted one's.
        let Some(topic) = self.store.catalog.read().by_id.get(&id).cloned() else { return files.remove_topic(id) };
        for file in files.list(id)? {
            let is_unused = topic.partition(file.partition.index).is_ok_and(|partition| {
                let contents = partition.contents.lock();
                // A file at the end may be one that the writer is about to commit.
                file.base < contents.end && !contents.has(file)
            });
            if is_unused {
                files.remove(file)?;
            }
        }
        Ok(())
    }
}
