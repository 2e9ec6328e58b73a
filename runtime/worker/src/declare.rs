//! Brings the config topic in line with the connectors that files declare.

use std::collections::{HashMap, HashSet};

use acequia_config::{Declared, Role, SinkRole, Start};
use acequia_log::batch::BatchWriter;
use acequia_sdk::{Error, Result};
use uuid::Uuid;

use crate::configs::{self, Configs, SinkInput, StoredConnector, Target};
use crate::state_topic::Follower;
use crate::{Shared, Worker, sink_start};

impl Worker {
    /// Stores these connectors in one step, and stops the stored ones that are not among them. A stopped
    /// connector keeps its position and whatever it made outside.
    pub async fn declare(&self, declared: Vec<Declared>) -> Result<()> {
        let shared = &*self.0;
        check_groups(shared, &declared)?;
        // The fence comes before the read, so that no other writer's change can fall between read and commit.
        let mut producer = shared.log.producer(&shared.cluster.config_producer_id()).await?;
        let Configs(mut stored) = Follower::open(&shared.log, &shared.cluster.configs).await?.state;
        let mut changes = BatchWriter::default();
        for declared in declared {
            let name = declared.connector.name.clone();
            let old = stored.remove(&name);
            let new = to_stored(shared, declared, old.as_deref()).await?;
            if old.as_deref() != Some(&new) {
                configs::put(&mut changes, &name, &new);
            }
        }
        for (name, old) in stored.iter().filter(|(_, old)| old.target != Target::Stopped) {
            configs::put(&mut changes, name, &StoredConnector { target: Target::Stopped, ..(**old).clone() });
        }
        if !changes.is_empty() {
            producer.commit(vec![(shared.cluster.configs.clone(), changes)]).await?.await?;
        }
        Ok(())
    }
}

/// Two sinks in one group would take each other's offsets for their own.
fn check_groups(shared: &Shared, declared: &[Declared]) -> Result<()> {
    let mut users = HashMap::new();
    for Declared { connector, file, .. } in declared {
        let Role::Sink(sink) = &connector.role else { continue };
        let group = shared.cluster.group(&connector.name, sink.group.as_deref());
        if let Some(other) = users.insert(group.clone(), &connector.name) {
            let cause = format!("the sinks `{other}` and `{}` both use group `{group}`", connector.name);
            return Err(Error::needs_operator(cause).context(file.display()).hint("give each its own `group`"));
        }
    }
    Ok(())
}

async fn to_stored(shared: &Shared, declared: Declared, old: Option<&StoredConnector>) -> Result<StoredConnector> {
    let Declared { connector, config, file } = declared;
    let (validator, key) = (&shared.settings.validator, &shared.settings.secret_key);
    let sealed = validator.seal(&config, key);
    let input = match connector.role {
        Role::Source(_) => None,
        Role::Sink(sink) => {
            Some(to_input(shared, &connector.name, sink, old.and_then(|old| old.input.as_ref())).await?)
        }
    };
    Ok(StoredConnector {
        incarnation: old.map_or_else(Uuid::new_v4, |old| old.incarnation),
        target: Target::Running,
        file: file.display().to_string(),
        tasks: connector.tasks,
        input,
        config: old.filter(|old| validator.is_same(&old.config, &sealed, key)).map_or(sealed, |old| old.config.clone()),
    })
}

async fn to_input(shared: &Shared, name: &str, sink: SinkRole, old: Option<&SinkInput>) -> Result<SinkInput> {
    let group = shared.cluster.group(name, sink.group.as_deref());
    let topics = shared.cluster.selector(&sink.topics);
    let mut latest = Vec::new();
    if sink.start == Start::Latest {
        // Where the sink has begun already, that beginning stands. Only topics that it did not read get a new one.
        let old = old.filter(|old| old.group == group);
        let read_before = old.map(SinkInput::topics).unwrap_or_default();
        latest.extend(old.into_iter().flat_map(|old| old.latest.clone()));
        let pinned: HashSet<_> = latest.iter().map(|(partition, _)| partition.clone()).collect();
        let is_new = |topic: &str| topics.matches(topic) && !read_before.matches(topic);
        let ends = sink_start::ends(&*shared.log, is_new).await?;
        latest.extend(ends.into_iter().filter(|(partition, _)| !pinned.contains(partition)));
    }
    Ok(SinkInput {
        group,
        names: topics.names,
        pattern: topics.pattern.map(|pattern| pattern.to_string()),
        hold_max_bytes: sink.hold_max_bytes,
        latest,
    })
}
