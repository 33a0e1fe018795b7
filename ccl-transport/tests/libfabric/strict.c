// A libfabric.so.1 that stands in front of the real one, and lists one more provider after the real ones.
//
// That provider calls itself `cxi`, moves its data through the first real one, makes every demand that the man pages
// let a provider make of our kind of endpoint, and aborts if one is not met. It is also a bad guest.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEMAND(condition) ((condition) ? (void)0 : (fprintf(stderr, "strict: %s\n", #condition), abort()))
#define REAL(name, version) ((typeof(&name))dlvsym(real_library(), #name, "FABRIC_" version))

enum { MESSAGE_BYTES = 48 << 10, QUEUE = 4, SCRIBBLE = 0xc7 };
enum { MR_MODE = FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY };
static const uint64_t TAG_FORMAT = 0xaaaaaaaaaaaa, TAG_MASK = 0xffffffffffff;

// A fabric, with the one domain, queue and endpoint that are opened from it. It is the context of each.
struct port {
    struct fid_ep *ep;
    struct fi_ops_fabric fabric_ops, real_fabric;
    struct fi_ops_domain domain_ops, real_domain;
    struct fi_ops_cq cq_ops, real_cq;
    struct fi_ops_tagged tagged_ops, real_tagged;
    struct fi_ops ep_ops, real_ep;
    void *sends[QUEUE], *receives[QUEUE];
    size_t cq_size;
    unsigned bound_regions;
    struct pace {
        unsigned posts;
        bool needs_poll;
    } sending, receiving;
};

struct region {
    struct fid_mr mr;
    struct port *port;
    const char *start, *end;
    bool is_bound, is_enabled;
};

static struct fi_info *carrier;

static void *real_library(void) {
    char path[4096];
    snprintf(path, sizeof path, "%s/libfabric.so.1", getenv("LIBFABRIC_FOLDER"));
    return dlopen(path, RTLD_NOW | RTLD_DEEPBIND);
}

// Memory

static int region_close(struct fid *fid) {
    struct region *region = (struct region *)fid;
    region->port->bound_regions -= region->is_bound;
    free(region);
    return 0;
}

static int region_bind(struct fid *fid, struct fid *other, uint64_t flags) {
    struct region *region = (struct region *)fid;
    DEMAND(other == &region->port->ep->fid && flags == 0 && !region->is_bound);
    region->is_bound = true;
    region->port->bound_regions++;
    return 0;
}

static int region_control(struct fid *fid, int command, void *argument) {
    struct region *region = (struct region *)fid;
    DEMAND(command == FI_ENABLE && !argument && region->is_bound);
    region->is_enabled = true;
    region->mr.mem_desc = region;
    return 0;
}

static int region_open(struct fid *domain, const void *start, size_t bytes, uint64_t access, uint64_t offset,
                       uint64_t key, uint64_t flags, struct fid_mr **mr, void *context) {
    static struct fi_ops ops = {sizeof ops, .close = region_close, .bind = region_bind, .control = region_control};
    DEMAND(access == (FI_SEND | FI_RECV) && offset == 0 && flags == 0);
    struct region *region = malloc(sizeof *region);
    *region = (struct region){{{FI_CLASS_MR, context, &ops}, NULL, ~key}, domain->context, start,
                              (const char *)start + bytes, false, false};
    *mr = &region->mr;
    return 0;
}

// Operations

static void **find(void **queue, void *context) {
    for (int index = 0; index < QUEUE; index++)
        if (queue[index] == context) return &queue[index];
    return NULL;
}

// Checks a post. Every third of its kind is refused, and so is each after it until the queue has been read.
static bool admits(struct port *port, struct pace *pace, const char *data, size_t bytes, struct region *region,
                   uint64_t tag) {
    DEMAND(region && region->is_enabled && region->port == port);
    DEMAND(region->start <= data && data + bytes <= region->end);
    DEMAND(bytes <= MESSAGE_BYTES && (tag & ~TAG_MASK) == 0);
    pace->needs_poll = pace->needs_poll || ++pace->posts % 3 == 0;
    return !pace->needs_poll;
}

static ssize_t hold(struct port *port, void **queue, void *context, ssize_t result) {
    DEMAND(context && !find(port->sends, context) && !find(port->receives, context) && find(queue, NULL));
    if (result == 0) *find(queue, NULL) = memset(context, SCRIBBLE, sizeof(struct fi_context2));
    return result;
}

static void release(struct port *port, unsigned char *context) {
    void **held = find(port->sends, context) ?: find(port->receives, context);
    DEMAND(context && held);
    for (size_t index = 0; index < sizeof(struct fi_context2); index++) DEMAND(context[index] == SCRIBBLE);
    memset(context, 0, sizeof(struct fi_context2));
    *held = NULL;
}

static ssize_t send_message(struct fid_ep *ep, const struct fi_msg_tagged *message, uint64_t flags) {
    struct port *port = ep->fid.context;
    DEMAND(message->iov_count == 1 && (flags & FI_TRANSMIT_COMPLETE));
    if (!admits(port, &port->sending, message->msg_iov->iov_base, message->msg_iov->iov_len, *message->desc,
                message->tag))
        return -FI_EAGAIN;
    struct fi_msg_tagged plain = *message;
    plain.desc = NULL;
    return hold(port, port->sends, message->context, port->real_tagged.sendmsg(ep, &plain, flags));
}

static ssize_t receive(struct fid_ep *ep, void *room, size_t bytes, void *region, fi_addr_t source, uint64_t tag,
                       uint64_t ignore, void *context) {
    struct port *port = ep->fid.context;
    if (!admits(port, &port->receiving, room, bytes, region, tag)) return -FI_EAGAIN;
    return hold(port, port->receives, context,
                port->real_tagged.recv(ep, room, bytes, NULL, source, tag, ignore, context));
}

static ssize_t queue_read(struct fid_cq *cq, void *buffer, size_t most) {
    struct port *port = cq->fid.context;
    port->sending.needs_poll = port->receiving.needs_poll = false;
    ssize_t count = port->real_cq.read(cq, buffer, most);
    for (ssize_t index = 0; index < count; index++)
        release(port, ((struct fi_cq_msg_entry *)buffer)[index].op_context);
    return count;
}

static ssize_t queue_read_error(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags) {
    struct port *port = cq->fid.context;
    ssize_t count = port->real_cq.readerr(cq, entry, flags);
    if (count > 0) {
        release(port, entry->op_context);
        entry->prov_errno = 4242;
    }
    return count;
}

static const char *queue_words(struct fid_cq *cq, int code, const void *data, char *room, size_t bytes) {
    (void)cq, (void)data;
    snprintf(room, bytes, "syndrome %d", code);
    return room;
}

// Objects

static int endpoint_close(struct fid *fid) {
    struct port *port = fid->context;
    for (int index = 0; index < QUEUE; index++) DEMAND(!port->receives[index]);
    return port->bound_regions ? -FI_EBUSY : port->real_ep.close(fid);
}

// Points an object at a copy of its table, which can then be changed.
#define INTERPOSE(table, copy, real) ((copy) = (real) = *(table), (table) = &(copy))

static int endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep, void *context) {
    struct port *port = domain->fid.context;
    DEMAND(!context && port->cq_size >= info->tx_attr->size + info->rx_attr->size);
    DEMAND(port->real_domain.endpoint(domain, carrier, ep, port) == 0);
    port->ep = *ep;
    INTERPOSE((*ep)->fid.ops, port->ep_ops, port->real_ep)->close = endpoint_close;
    port->real_tagged = *(*ep)->tagged;
    port->tagged_ops = (struct fi_ops_tagged){sizeof port->tagged_ops, .recv = receive, .sendmsg = send_message};
    (*ep)->tagged = &port->tagged_ops;
    return 0;
}

static int queue_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq, void *context) {
    struct port *port = domain->fid.context;
    if (attr->wait_obj != FI_WAIT_NONE) return -FI_ENOSYS;
    DEMAND(!context && attr->format == FI_CQ_FORMAT_MSG && port->real_domain.cq_open(domain, attr, cq, port) == 0);
    port->cq_size = attr->size;
    INTERPOSE((*cq)->ops, port->cq_ops, port->real_cq)->read = queue_read;
    port->cq_ops.readerr = queue_read_error;
    port->cq_ops.strerror = queue_words;
    return 0;
}

static int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain, void *context) {
    static struct fi_ops_mr mr_ops = {sizeof mr_ops, .reg = region_open};
    struct port *port = fabric->fid.context;
    DEMAND(!context && info->domain_attr->mr_mode == MR_MODE);
    DEMAND(port->real_fabric.domain(fabric, carrier, domain, port) == 0);
    INTERPOSE((*domain)->ops, port->domain_ops, port->real_domain)->endpoint = endpoint_open;
    port->domain_ops.cq_open = queue_open;
    (*domain)->mr = &mr_ops;
    return 0;
}

static void misbehave(void) {
    signal(SIGTERM, (void (*)(int))misbehave);
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
}

// The NIC is static, so it is its own copy.

static int nic_close(struct fid *fid) { return (void)fid, 0; }
static int nic_copy(struct fid *fid, int command, void *copy) { return (void)command, *(struct fid **)copy = fid, 0; }
static struct fi_ops nic_ops = {sizeof nic_ops, .close = nic_close, .control = nic_copy};
static struct fi_link_attr nic_link = {.speed = 200000000000, .state = FI_LINK_UP};
static struct fid_nic nic = {{FI_CLASS_NIC, NULL, &nic_ops}, .link_attr = &nic_link};

// The library's own functions

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context) {
    DEMAND(!context && strcmp(attr->prov_name, "cxi") == 0);
    misbehave();
    struct port *port = calloc(1, sizeof *port);
    DEMAND(REAL(fi_fabric, "1.1")(carrier->fabric_attr, fabric, port) == 0);
    INTERPOSE((*fabric)->ops, port->fabric_ops, port->real_fabric)->domain = domain_open;
    return 0;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints,
               struct fi_info **list) {
    DEMAND((hints->mode & FI_CONTEXT2) && (hints->domain_attr->mr_mode & MR_MODE) == MR_MODE);
    DEMAND(REAL(fi_getinfo, "1.3")(version, node, service, flags, hints, list) == 0);
    carrier = fi_dupinfo(*list);

    struct fi_info *strict = fi_dupinfo(carrier), *last = *list;
    strict->fabric_attr->prov_name = strdup("cxi");
    strict->domain_attr->name = strdup("cxi0");
    strict->domain_attr->mr_mode = MR_MODE;
    strict->mode = strict->tx_attr->mode = strict->rx_attr->mode = FI_CONTEXT2;
    strict->ep_attr->max_msg_size = MESSAGE_BYTES;
    strict->ep_attr->mem_tag_format = TAG_FORMAT;
    strict->tx_attr->size = strict->rx_attr->size = QUEUE;
    strict->tx_attr->inject_size = 0;
    strict->nic = &nic;
    while (last->next) last = last->next;
    last->next = strict;
    return 0;
}

struct fi_info *fi_dupinfo(const struct fi_info *info) { return REAL(fi_dupinfo, "1.3")(info); }
void fi_freeinfo(struct fi_info *info) { REAL(fi_freeinfo, "1.3")(info); }
const char *fi_strerror(int code) { return REAL(fi_strerror, "1.0")(code); }
uint32_t fi_version(void) { return getenv("STRICT_IS_OLD") ? FI_VERSION(1, 12) : REAL(fi_version, "1.0")(); }
