//! Tests that need Debian's builds, whose versions move. `scripts/llama --build NAME --test` runs them.

use crate::architectures::llama;
use crate::checks::assert_close;
use crate::mixtures::{deepseek, gpt_oss, qwen3_5};
use crate::tools::{DEVICE, ModelFile, TOKENS, finish, tool};
use crate::{common, compare, compare_split_over_two_devices, flash};
use lapilli_ggml::abi::Abi;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::Child;
use std::thread;
use std::time::Duration;
use tempfile::{NamedTempFile, TempDir};

/// Whether this build's ggml is in the table. If it is not, says so, and checks that the plug-in refuses it.
fn is_known() -> bool {
    let names = fs::read_dir(common::prefix().join("lib")).unwrap().map(|entry| entry.unwrap().file_name());
    let versions = names.filter_map(|name| Some(name.to_str()?.strip_prefix("libggml-base.so.")?.to_owned()));
    let version = versions.max_by_key(String::len).expect("the build has ggml's base library");
    let Err(refusal) = Abi::find(&version) else { return true };

    let mut command = tool("test-backend-ops");
    let outcome = finish(common::use_plugin(&mut command).args(["-b", DEVICE, "-o", "SQR"]), &TempDir::new().unwrap());
    assert!(outcome.status.code().is_some() && outcome.log.contains(&refusal), "{}\n{}", outcome.status, outcome.log);
    // The test harness would hide what `eprintln` writes.
    _ = writeln!(io::stderr(), "lapilli: Debian has moved to ggml {version}, so only its refusal is checked");
    false
}

#[test]
#[ignore = "needs Debian's llama.cpp"]
fn sid_runs_a_model_of_each_kind_with_the_cpus_logits() {
    if is_known() {
        [llama(), gpt_oss(), deepseek(), qwen3_5()].iter().for_each(|model| compare(model, &[flash(TOKENS - 1)]));
    }
}

/// conda-forge's build never pipelines, because its BLAS back end has no events.
#[test]
#[ignore = "needs Debian's llama.cpp"]
fn sid_pipelines_a_model_over_two_devices() {
    if is_known() {
        let log = compare_split_over_two_devices();
        assert!(log.contains("pipeline parallelism enabled"), "{log}");
    }
}

/// ggml wraps the devices in one of its own, whose buffers hide theirs.
#[test]
#[ignore = "needs Debian's llama.cpp"]
fn sid_splits_a_models_tensors_over_two_devices() {
    if is_known() {
        let file = ModelFile::new(&llama());
        let options = ["--device", "lapilli0,lapilli1", "-ngl", "99", "--split-mode", "tensor"];
        let (rows, _) = file.evaluate(flash(TOKENS), |command| {
            common::use_plugin(command).env("LAPILLI_GGML_DEVICES", "0,0").args(options)
        });
        assert_close(&rows, &file.on_cpu());
    }
}

/// llama.cpp's own test runs it on the device, and then with tensor parallelism, which allows no fallback to the CPU.
#[test]
#[ignore = "needs Debian's llama.cpp"]
fn sid_runs_a_hybrid_mixture_of_experts() {
    if is_known() {
        let mut command = tool("test-llama-archs");
        let outcome = finish(common::use_plugin(&mut command).args(["-a", "qwen35moe"]), &TempDir::new().unwrap());
        outcome.assert_success();
        assert!(outcome.log.lines().any(|line| line.contains("Meta|") && line.contains("OK")), "{}", outcome.log);
    }
}

/// A `ggml-rpc-server` on a loopback port of its own.
struct Server {
    process: Child,
    address: SocketAddr,
    log: NamedTempFile,
}

impl Server {
    fn start() -> Self {
        // The server cannot report a port that the system chose for it.
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
        let (mut command, log) = (tool("ggml-rpc-server"), NamedTempFile::new().unwrap());
        command.args(["--host", &address.ip().to_string(), "--port", &address.port().to_string(), "--device", DEVICE]);
        let output = File::create(&log).unwrap();
        let process = common::use_plugin(&mut command).stdout(output.try_clone().unwrap()).stderr(output).spawn();
        let mut server = Self { process: process.unwrap(), address, log };
        for _ in 0..6000 {
            assert!(server.process.try_wait().unwrap().is_none(), "{}", server.log());
            if TcpStream::connect(address).is_ok() {
                return server;
            }
            thread::sleep(Duration::from_millis(20));
        }
        panic!("the server does not listen:\n{}", server.log());
    }

    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[test]
#[ignore = "needs Debian's llama.cpp"]
fn sid_spreads_a_model_over_two_rpc_servers() {
    if is_known() {
        let (file, servers) = (ModelFile::new(&llama()), [Server::start(), Server::start()]);
        let addresses = servers.each_ref().map(|server| server.address.to_string()).join(",");
        let options = ["--rpc", &addresses, "--device", "RPC0,RPC1", "-ngl", "99", "--tensor-split", "1,2"];
        assert_close(&file.evaluate(flash(TOKENS), |command| command.args(options)).0, &file.on_cpu());
        for log in servers.each_ref().map(Server::log) {
            assert!(log.contains("lapilli: compiled") && !log.contains("cannot compute"), "{log}");
            common::assert_no_validation_message(&log);
        }
    }
}

/// Operations, and a pattern for their parameters. Each case compiles a pipeline, so these are few.
const SAMPLE: &[(&str, &str)] = &[
    ("RMS_NORM", r"^type=f32,ne=\[64,5,4,3\],v=0,eps=0.000001"),
    ("SILU", r"^type=f32,ne_a=\[5,7,11,13\],v=0$"),
    ("SWIGLU", r"^type=f32,ne_a=\[5,7,11,13\],v=0,swapped=1"),
    ("SOFT_MAX", r"^type=f32,ne=\[16,16,1,1\],mask=1,.*m_prec=f16,nr23=\[1,1\],scale=0.1"),
    ("ROPE_BACK", r"^type=f32,ne_a=\[128,40,2,1\],n_dims=128,mode=0,.*ff=0,v=0,inplace=0"),
    // The second has an offset.
    ("ROPE", r"^type=f32,ne_a=\[(80,32,2,1\],n_dims=20|128,32,2,1\],n_dims=32),mode=2,.*ff=0,v=0,inplace=0"),
    // The second has more activations than fit in one of lavapipe's buffers, and must then be refused.
    ("MUL_MAT", r"^type_a=q4_K,type_b=f32,m=16,n=1,k=256,bs=\[1,1\],nr=\[1,1\]|n=8400000,k=32,bs=\[1,1\],nr=\[2,1\]"),
    // The second is transposed, and must be refused.
    ("SUM", r"^type=f32,ne=\[33,256,1,1\](,permute=\[1,0,2,3\])?$"),
    // The device cannot write the second type, so those cases go through the host.
    ("SET_ROWS", r"type_dst=(f16|q4_K),type_idx=i64,ne=\[256,5,1,3\],nr23=\[1,1\],r=1,v=0"),
    ("MUL_MAT_ID", r"^type_a=mxfp4,type_b=f32,n_mats=4,n_used=2,b=0,m=512,n=1,k=256"),
    ("GATED_DELTA_NET", r"^type=f32,head_count=4,head_size=64,n_seq_tokens=4,n_seqs=2,v_repeat=1,permuted=1"),
    ("DSV4_HC_PRE", r"^n_embd=31,n_hc=4,n_tokens=17"),
    ("DSV4_HC_POST", r"^n_embd=31,n_tokens=17,identity=0,gated=0"),
    ("DSV4_HC_COMB", r"^n_tokens=17,n_iter=4"),
    ("LIGHTNING_INDEXER", r"^hsk=128,nh=4,kv=256,nb=1,ns=1,nm=1,type_K=b?f16"),
    ("FLASH_ATTN_EXT", r"^hsk=64,hsv=64,nh=4,nr23=\[1,1\],kv=113,nb=1,mask=1,.*softcap=0.*type_K=f16,type_V=f16"),
];

#[test]
#[ignore = "needs Debian's ggml"]
fn backports_passes_a_sample_of_ggmls_own_tests() {
    if !is_known() {
        return;
    }
    let folder = TempDir::new().unwrap();
    let operations: Vec<_> = SAMPLE.iter().map(|(operation, _)| *operation).collect();
    let patterns: Vec<_> = SAMPLE.iter().map(|(_, pattern)| *pattern).collect();
    let mut command = tool("test-backend-ops");
    command.args(["-b", DEVICE, "-o", &operations.join(","), "-p", &patterns.join("|")]);
    let outcome = finish(common::use_plugin(&mut command), &folder);
    outcome.assert_success();
    for operation in operations {
        let has_passed = |line: &str| line.trim_start().starts_with(&format!("{operation}(")) && line.contains("OK");
        assert!(outcome.log.lines().any(has_passed), "no case of {operation} has run:\n{}", outcome.log);
    }
}
