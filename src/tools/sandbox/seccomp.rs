//! The system calls that a sandboxed command may not make.

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

/// Tracing, mounts, namespaces, key rings, the kernel's own programs, and io_uring, which makes calls unseen.
const REFUSED: [i64; 27] = [
    libc::SYS_ptrace,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_pidfd_getfd,
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_mount_setattr,
    libc::SYS_unshare,
    libc::SYS_setns,
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_kexec_load,
    libc::SYS_open_by_handle_at,
    libc::SYS_syslog,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    // Its flags lie in memory, where a filter cannot see them. The C library falls back to `clone`.
    libc::SYS_clone3,
];

/// A read-only mount does not stop a connection to a Unix socket in it, so none may be opened unless `unix_sockets`.
pub fn filter(unix_sockets: bool) -> Result<BpfProgram, String> {
    let build = || {
        let rule = |index, operator, value: i32| {
            SeccompRule::new(vec![SeccompCondition::new(
                index,
                SeccompCmpArgLen::Dword,
                operator,
                value as u64,
            )?])
        };
        let families = [libc::AF_VSOCK, libc::AF_ALG]
            .into_iter()
            .chain((!unix_sockets).then_some(libc::AF_UNIX));
        let conditional = [
            (
                libc::SYS_socket,
                families
                    .map(|family| rule(0, SeccompCmpOp::Eq, family))
                    .collect::<Result<_, _>>()?,
            ),
            (
                libc::SYS_socketpair,
                vec![rule(1, SeccompCmpOp::MaskedEq(0xf), libc::SOCK_DGRAM)?],
            ),
            (
                libc::SYS_clone,
                vec![rule(
                    0,
                    SeccompCmpOp::MaskedEq(libc::CLONE_NEWUSER as u64),
                    libc::CLONE_NEWUSER,
                )?],
            ),
        ];
        let rules = REFUSED
            .into_iter()
            .map(|call| (call, Vec::new()))
            .chain(conditional)
            .collect();
        BpfProgram::try_from(SeccompFilter::new(
            rules,
            SeccompAction::Allow,
            SeccompAction::Errno(libc::ENOSYS as u32),
            std::env::consts::ARCH.try_into()?,
        )?)
    };
    // The x32 numbers name the same calls under the same architecture, so they are refused as a block.
    let step = |code, jf, k| sock_filter { code, jt: 0, jf, k };
    let x32 = [
        step(0x20, 0, 0),
        step(0x35, 1, 0x4000_0000),
        step(0x06, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
    ];
    Ok(x32
        .into_iter()
        .chain(build().map_err(|error| format!("cannot build the seccomp filter: {error}"))?)
        .collect())
}

/// The filter as bubblewrap reads it.
pub fn bytes(unix_sockets: bool) -> Result<Vec<u8>, String> {
    Ok(filter(unix_sockets)?
        .iter()
        .flat_map(|step| {
            [
                &step.code.to_ne_bytes()[..],
                &[step.jt, step.jf],
                &step.k.to_ne_bytes(),
            ]
            .concat()
        })
        .collect())
}

/// Holds for this thread and all that it starts.
pub fn confine_thread() -> Result<(), String> {
    seccompiler::apply_filter(&filter(false)?).map_err(|error| error.to_string())
}
