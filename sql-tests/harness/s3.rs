//! SeaweedFS's S3 gateway, on loopback and in a directory of its own.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ObjectStoreExt, RetryConfig};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::eventually;

pub const BUCKET: &str = "bucket";
pub const SECRET: &str = "not-to-be-shown";
const PORTS: [&str; 4] = ["master", "volume", "filer", "s3"];

pub struct S3 {
    process: Child,
    pub endpoint: String,
    pub store: AmazonS3,
    pub runtime: Runtime,
    _directory: TempDir,
}

impl S3 {
    pub fn start() -> Self {
        let directory = TempDir::with_prefix("weir-s3-").unwrap();
        let login = serde_json::json!({"accessKey": "weir", "secretKey": SECRET});
        let identity = serde_json::json!({"name": "weir", "credentials": [login], "actions": ["Admin"]});
        std::fs::write(directory.path().join("s3.json"), serde_json::json!({"identities": [identity]}).to_string())
            .unwrap();
        let listeners = PORTS.map(|_| [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()));
        let ports = listeners.map(|pair| pair.map(|listener| listener.local_addr().unwrap().port()));
        let mut command = Command::new("weed");
        command.current_dir(directory.path()).args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]);
        command.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false"]);
        command.args(["-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock", "-master.raftHashicorp"]);
        command.args(["-master.electionTimeout=200ms", "-master.heartbeatInterval=100ms"]);
        command.args(["-master.volumeSizeLimitMB=64", "-volume.max=64", "-volume.minFreeSpace=0"]);
        for (name, [port, grpc]) in PORTS.into_iter().zip(ports) {
            command.args([format!("-{name}.port={port}"), format!("-{name}.port.grpc={grpc}")]);
        }
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let process = process.expect("SeaweedFS's `weed` is on PATH; conda-forge has it as `seaweedfs`");
        let endpoint = format!("http://127.0.0.1:{}", ports[3][0]);
        let store = AmazonS3Builder::new().with_endpoint(&endpoint).with_allow_http(true).with_bucket_name(BUCKET);
        let store = store.with_access_key_id("weir").with_secret_access_key(SECRET);
        let store = store.with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() }).build().unwrap();
        let s3 = Self { process, endpoint, store, runtime: Runtime::new().unwrap(), _directory: directory };
        // The first object makes the bucket.
        eventually("SeaweedFS takes an object", || s3.try_put(".ready", vec![0; 4096]).is_ok());
        s3
    }

    /// What a source or a sink needs besides its path.
    pub fn options(&self) -> String {
        format!("endpoint = '{}', access_key_id = 'weir', secret_access_key = '{SECRET}'", self.endpoint)
    }

    pub fn put(&self, key: &str, bytes: Vec<u8>) {
        self.try_put(key, bytes).unwrap();
    }

    fn try_put(&self, key: &str, bytes: Vec<u8>) -> object_store::Result<()> {
        self.runtime.block_on(self.store.put(&key.into(), bytes.into())).map(drop)
    }

    pub fn kill(&self) {
        kill_process(Pid::from_child(&self.process), Signal::KILL).unwrap();
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
