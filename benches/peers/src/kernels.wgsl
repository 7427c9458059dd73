@group(0) @binding(0) var<storage, read_write> counters: array<u32>;

@compute @workgroup_size(256)
fn increment(@builtin(global_invocation_id) id: vec3u) {
    counters[id.x] += 1u;
}

@group(0) @binding(0) var<storage, read_write> destination: array<vec4u>;
@group(0) @binding(1) var<storage, read> source: array<vec4u>;

@compute @workgroup_size(256)
fn copy(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    let i = id.y * groups.x * 256u + id.x;
    destination[i] = source[i];
}
