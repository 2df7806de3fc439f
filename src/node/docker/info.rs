//! What `docker info` says of the engine and of the machine that it runs on.

use bollard::models::SystemInfoCgroupDriverEnum as CgroupDriver;
use bollard::models::SystemInfoCgroupVersionEnum as CgroupVersion;

use super::{CONNECT_TIMEOUT, Docker, Result};
use crate::util::text::sanitize;

const MAX_VERSION_LENGTH: usize = 64;

#[derive(Clone, Debug, Default)]
pub(crate) struct EngineInfo {
    pub version: String,
    /// The kernel's release, as `uname -r` prints it.
    pub kernel: String,
    pub data_folder: String,
    pub memory_bytes: u64,
    pub has_cgroup_v2: bool,
    pub is_rootless: bool,
    /// The engine can limit a container's CPU, memory and number of processes.
    pub can_limit_resources: bool,
}

impl Docker {
    pub async fn info(&self) -> Result<EngineInfo> {
        let info = self.api.clone().with_timeout(CONNECT_TIMEOUT).info().await?;
        let limits = [info.cpu_shares, info.memory_limit, info.pids_limit];
        Ok(EngineInfo {
            version: sanitize(&info.server_version.unwrap_or_default(), MAX_VERSION_LENGTH),
            kernel: info.kernel_version.unwrap_or_default(),
            data_folder: info.docker_root_dir.unwrap_or_default(),
            memory_bytes: info.mem_total.unwrap_or_default().unsigned_abs(),
            has_cgroup_v2: info.cgroup_version == Some(CgroupVersion::_2),
            is_rootless: info.security_options.iter().flatten().any(|option| option.contains("name=rootless")),
            // With no cgroup driver, the engine claims limits that it cannot apply.
            can_limit_resources: info.cgroup_driver != Some(CgroupDriver::NONE) && limits == [Some(true); 3],
        })
    }
}
