//! Lists the processes of a wrapped command, from Linux's `/proc`.

use std::collections::BTreeMap;
use std::fs;

#[derive(Debug)]
pub(crate) struct Process {
    pub id: i32,
    pub arguments: Vec<String>,
}

impl Process {
    /// The name of its program, without the folder.
    pub fn program(&self) -> &str {
        self.arguments.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }
}

/// The process and all its descendants, parents first. Without `/proc`, only the process itself is known.
pub(crate) fn tree_of(root: i32) -> Vec<Process> {
    let mut children: BTreeMap<i32, Vec<i32>> = BTreeMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Some(id) = entry.file_name().to_str().and_then(|name| name.parse().ok())
            && let Some(parent) = parent_of(id)
        {
            children.entry(parent).or_default().push(id);
        }
    }
    let (mut tree, mut waiting) = (Vec::new(), vec![root]);
    while let Some(id) = waiting.pop() {
        let line = fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default();
        let arguments = String::from_utf8_lossy(&line).split_terminator('\0').map(String::from).collect();
        tree.push(Process { id, arguments });
        waiting.extend(children.remove(&id).unwrap_or_default());
    }
    tree
}

fn parent_of(id: i32) -> Option<i32> {
    // The line is `ID (NAME) STATE PARENT ...`, and the name can hold spaces and parentheses.
    let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
    String::from_utf8_lossy(&stat).rsplit(')').next()?.split_whitespace().nth(1)?.parse().ok()
}
