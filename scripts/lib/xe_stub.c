// Stands in for Intel's kernel driver, xe, so that Mesa's Vulkan driver opens a GPU that is not there and compiles for it.
// Debian packages such a stand-in for the other vendors, but not for Intel. Preload it, with XE_STUB_GPU naming the GPU.
//
// The device file is an anonymous file in memory. Queries describe the GPU, a buffer is a range of that file, and every
// other request succeeds and does nothing.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xf86drm.h>
// After libdrm's headers, whose `drm.h` then stands in for the kernel's.
#include <xe_drm.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PAGE (64ull << 10)
#define MEMORY (16ull << 30)

static const struct gpu {
    const char *name;
    uint16_t pci_id;
    bool is_card;
    // The version of the graphics IP, which Mesa reads from Xe2 on.
    uint16_t major, minor;
    // A bit for each Xe-core, and for each vector engine in one.
    uint64_t cores, engines;
} gpus[] = {
    {"tigerlake", 0x9a49, false, 12, 0, 0x3f, 0xffff},
    {"alchemist", 0x56a0, true, 12, 55, 0xffffffff, 0xffff},
    {"battlemage", 0xe20b, true, 20, 1, 0xfffff, 0xff},
};

static const struct gpu *gpu;
static struct stat memory;
static char path[32];

__attribute__((constructor)) static void start(void) {
    const char *name = getenv("XE_STUB_GPU");
    for (size_t i = 0; name && i < COUNT(gpus); i++) {
        if (strcmp(name, gpus[i].name) == 0) gpu = &gpus[i];
    }
    // The file is sparse, and a buffer's handle is its first page.
    int file = memfd_create("xe", MFD_CLOEXEC);
    if (!gpu || file < 0 || ftruncate(file, PAGE * UINT32_MAX) != 0 || fstat(file, &memory) != 0) {
        fprintf(stderr, "xe_stub: %s\n", gpu ? strerror(errno) : "XE_STUB_GPU names no known GPU");
        exit(1);
    }
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
}

static bool is_device(int file) {
    struct stat status;
    return fstat(file, &status) == 0 && status.st_dev == memory.st_dev && status.st_ino == memory.st_ino;
}

// libdrm finds devices in /dev and /sys, so its search is replaced. Mesa frees the result with libdrm's `free`.
int drmGetDevice2(int file, uint32_t flags, drmDevicePtr *found) {
    static char *nodes[DRM_NODE_MAX] = {[DRM_NODE_RENDER] = path};
    static drmPciBusInfo bus = {.dev = 2};
    static drmPciDeviceInfo ids = {.vendor_id = 0x8086};
    ids.device_id = gpu->pci_id;
    if (!(*found = malloc(sizeof **found))) return -ENOMEM;
    **found = (drmDevice){nodes, 1 << DRM_NODE_RENDER, DRM_BUS_PCI, .businfo.pci = &bus, .deviceinfo.pci = &ids};
    return 0;
}

int drmGetDevices2(uint32_t flags, drmDevicePtr found[], int room) {
    return found && room > 0 && drmGetDevice2(-1, flags, found) != 0 ? -ENOMEM : 1;
}

// A query with no room asks for the size. Its answer is a header and then an array.
static int answer(struct drm_xe_device_query *query, const void *header, size_t header_size, const void *array, size_t size) {
    if (query->size != 0) memcpy(mempcpy((void *)(uintptr_t)query->data, header, header_size), array, size);
    query->size = header_size + size;
    return 0;
}

// Most headers are the array's length and a word of padding.
static int answer_list(struct drm_xe_device_query *query, const void *array, size_t element_size, uint32_t count) {
    return answer(query, (uint32_t[]){count, 0}, 2 * sizeof count, array, count * element_size);
}

static int describe(struct drm_xe_device_query *query) {
    const struct drm_xe_engine engines[] = {{.instance.engine_class = DRM_XE_ENGINE_CLASS_RENDER}};
    const struct drm_xe_mem_region regions[] = {
        {.mem_class = DRM_XE_MEM_REGION_CLASS_SYSMEM, .min_page_size = PAGE, .total_size = MEMORY},
        {DRM_XE_MEM_REGION_CLASS_VRAM, .instance = 1, .min_page_size = PAGE, .total_size = MEMORY, .cpu_visible_size = MEMORY},
    };
    const uint64_t config[] = {
        [DRM_XE_QUERY_CONFIG_REV_AND_DEVICE_ID] = gpu->pci_id,
        [DRM_XE_QUERY_CONFIG_FLAGS] = gpu->is_card ? DRM_XE_QUERY_CONFIG_FLAG_HAS_VRAM : 0,
        [DRM_XE_QUERY_CONFIG_MIN_ALIGNMENT] = gpu->is_card ? PAGE : 4096,
        [DRM_XE_QUERY_CONFIG_VA_BITS] = 48,
        [DRM_XE_QUERY_CONFIG_MAX_EXEC_QUEUE_PRIORITY] = 1,
    };
    const struct drm_xe_gt tile = {.reference_clock = 19200000, .ip_ver_major = gpu->major, .ip_ver_minor = gpu->minor};
    const struct {
        uint16_t tile, type;
        uint32_t size;
        uint64_t mask;
    } topology[] = {
        {0, DRM_XE_TOPO_DSS_GEOMETRY, 8, gpu->cores},
        {0, DRM_XE_TOPO_DSS_COMPUTE, 8, gpu->cores},
        {0, DRM_XE_TOPO_L3_BANK, 8, 0xff},
        {0, gpu->major >= 20 ? DRM_XE_TOPO_SIMD16_EU_PER_DSS : DRM_XE_TOPO_EU_PER_DSS, 8, gpu->engines},
    };
    // Each entry of the firmware's table is a key, a length and a value: a core's vector engines, and an engine's threads.
    const uint32_t firmware[] = {3, 1, __builtin_popcountll(gpu->engines), 15, 1, 8};
    switch (query->query) {
    case DRM_XE_DEVICE_QUERY_HWCONFIG: return answer(query, "", 0, firmware, sizeof firmware);
    case DRM_XE_DEVICE_QUERY_ENGINES: return answer_list(query, engines, sizeof *engines, COUNT(engines));
    case DRM_XE_DEVICE_QUERY_MEM_REGIONS: return answer_list(query, regions, sizeof *regions, gpu->is_card ? 2 : 1);
    case DRM_XE_DEVICE_QUERY_CONFIG: return answer_list(query, config, sizeof *config, COUNT(config));
    case DRM_XE_DEVICE_QUERY_GT_LIST: return answer_list(query, &tile, sizeof tile, 1);
    case DRM_XE_DEVICE_QUERY_GT_TOPOLOGY: return answer(query, "", 0, topology, sizeof topology);
    default: errno = EINVAL; return -1;
    }
}

static void put_text(char *text, __kernel_size_t *len, const char *value) {
    if (*len >= strlen(value)) memcpy(text, value, strlen(value));
    *len = strlen(value);
}

static int serve(unsigned long request, void *argument) {
    static atomic_uint next_page = 1;
    switch (request) {
    case DRM_IOCTL_XE_DEVICE_QUERY: return describe(argument);
    case DRM_IOCTL_VERSION: {
        struct drm_version *version = argument;
        put_text(version->name, &version->name_len, "xe");
        put_text(version->date, &version->date_len, "0");
        put_text(version->desc, &version->desc_len, "stub");
        break;
    }
    case DRM_IOCTL_XE_GEM_CREATE: {
        struct drm_xe_gem_create *buffer = argument;
        buffer->handle = atomic_fetch_add(&next_page, buffer->size / PAGE + 1);
        break;
    }
    case DRM_IOCTL_XE_GEM_MMAP_OFFSET: {
        struct drm_xe_gem_mmap_offset *buffer = argument;
        buffer->offset = buffer->handle * PAGE;
        break;
    }
    case DRM_IOCTL_GET_CAP: ((struct drm_get_cap *)argument)->value = 1; break;
    case DRM_IOCTL_SYNCOBJ_CREATE: ((struct drm_syncobj_create *)argument)->handle = 1; break;
    case DRM_IOCTL_XE_VM_CREATE: ((struct drm_xe_vm_create *)argument)->vm_id = 1; break;
    case DRM_IOCTL_XE_EXEC_QUEUE_CREATE: ((struct drm_xe_exec_queue_create *)argument)->exec_queue_id = 1; break;
    }
    return 0;
}

int ioctl(int file, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (is_device(file)) return serve((uint32_t)request, argument);
    return ((int (*)(int, unsigned long, ...))dlsym(RTLD_NEXT, "ioctl"))(file, request, argument);
}
