//go:build ignore

// The steering program. It redirects a datagram only if a rule asks for it and
// the kernel would deliver it without ado; all else is the kernel's.
//
// Without CAP_PERFMON the verifier allows neither variable packet offsets nor
// data_end - data, so every offset here is a constant.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define VLAN_ID 0x0fff
#define FRAGMENT_BITS 0x3fff
#define RENEWAL_INTERVAL_NS 250000000

// The flags of a rule.
#define CONNECTED 0x01
#define WILDCARD 0x02 // its key's address is zero, and stands for those in locals
#define GATED 0x04
#define STAMP 0x08
#define SOURCES 0x10
#define SHARED 0x20
#define PASS_ONE 0x40 // its base has an entry in pass_one, or had one
#define HAS_PEERS 0x80 // the rules in peers come before it
#define VACANT 0x100 // it is no rule, and exists for HAS_PEERS alone

// An IPv4 address fills the first four bytes of an address field. Ports and
// VLANs are in host order.
struct rule_key {
	__u8 addr[16];
	__u16 port;
	__u16 vlan; // as seen in the frame
	__u32 ipv6;
};

struct rule {
	__u8 peer[16];
	__u32 base;
	__u32 queues;
	__u32 max_frame;
	__u16 peer_port;
	__u16 vlan; // whose sources apply
	__u8 mac[ETH_ALEN];
	__u16 flags;
};

// The VLAN of a flow is its rule's. A field that a map does not go by is zero.
struct flow_key {
	struct rule_key to;
	__u8 from[16];
	__u32 from_port;
	__u32 base;
};

// Times are on the clock of bpf_ktime_get_ns.
struct admission {
	__u64 renew;
	__u64 until;
	__u64 epoch;
};

struct source_key {
	__u32 bits; // of the fields below
	__u16 vlan;
	__u16 ipv6;
	__u8 addr[16];
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 16384);
	__type(key, struct rule_key);
	__type(value, struct rule);
} rules SEC(".maps");

// The shared rules that have a peer.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 16384);
	__type(key, struct flow_key);
	__type(value, struct rule);
} peers SEC(".maps");

// The sources that a group's rule takes, by address.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 4096);
	__type(key, struct flow_key);
	__type(value, __u8);
} group_sources SEC(".maps");

// An LRU map allocates all its entries at once, so the table of admitted flows
// is put here only when it is first needed.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, __u32);
	__array(values, struct {
		__uint(type, BPF_MAP_TYPE_LRU_HASH);
		__uint(max_entries, 1);
		__uint(key_size, sizeof(struct flow_key));
		__uint(value_size, sizeof(struct admission));
	});
} flows SEC(".maps");

// The loader sizes the other maps.

// The host's addresses, by the rule's VLAN and with port zero.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct rule_key);
	__type(value, __u8); // nonzero: also in a frame that has lost its tag
} locals SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct source_key);
	__type(value, __u8); // zero: pass
} sources SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__type(key, __u32);
	__type(value, __u32);
} sockets SEC(".maps");

// By base. An admission holds while it has this epoch.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, __u64);
} epochs SEC(".maps");

// By socket. Nonzero: its next datagram is the kernel's.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__type(key, __u32);
	__type(value, __u64);
} pass_one SEC(".maps");

// Entry 0 counts what was passed, entry 1 + base what went to that endpoint.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__type(key, __u32);
	__type(value, __u64);
} counters SEC(".maps");

struct vlan_tag {
	__be16 tci;
	__be16 proto;
};

// A datagram is what a frame's headers say, as the keys of the two lookups.
struct datagram {
	struct rule_key to;
	struct source_key from;
	__u16 from_port;
	__u16 mac[3];
};

// lookup passes the key to the stack in whole words. Without CAP_PERFMON, Linux
// 6.1 takes a second narrow store to a stack word for a corrupted pointer.
static __always_inline void *lookup(void *map, const void *key, int size)
{
	__u64 fields[6] = {}, words[6];

	__builtin_memcpy(fields, key, size);
#pragma unroll
	for (int i = 0; i < 6; i++)
		if (8 * i < size)
			((volatile __u64 *)words)[i] = fields[i];
	return bpf_map_lookup_elem(map, words);
}

static __always_inline void count(__u32 index)
{
	__u64 *n = lookup(&counters, &index, sizeof(index));

	if (n)
		++*n;
}

static __always_inline int checksum_ok(const struct iphdr *ip)
{
	const __u16 *words = (const void *)ip;
	__u32 sum = 0;

#pragma unroll
	for (int i = 0; i < 10; i++)
		sum += words[i];
	return (sum & 0xffff) + (sum >> 16) == 0xffff;
}

// parse reads the IP packet at l3, which has room bytes up to the frame's end.
static __always_inline int parse(struct datagram *d, __be16 proto, void *l3, void *end, __u32 room)
{
	struct udphdr *udp;

	if (proto == bpf_htons(ETH_P_IP)) {
		struct iphdr *ip = l3;

		udp = (void *)(ip + 1);
		if ((void *)(udp + 1) > end || ip->protocol != IPPROTO_UDP)
			return 0;
		__u32 len = bpf_ntohs(ip->tot_len);
		if (ip->version != 4 || ip->ihl != 5 || ip->frag_off & bpf_htons(FRAGMENT_BITS) ||
		    len < sizeof(*ip) + sizeof(*udp) || len > room || !checksum_ok(ip))
			return 0;
		*(__u32 *)d->to.addr = ip->daddr;
		*(__u32 *)d->from.addr = ip->saddr;
		d->from.bits = 32 + 32;
	} else if (proto == bpf_htons(ETH_P_IPV6)) {
		struct ipv6hdr *ip = l3;

		udp = (void *)(ip + 1);
		if ((void *)(udp + 1) > end || ip->nexthdr != IPPROTO_UDP)
			return 0;
		// The kernel takes a UDP length of zero for a jumbogram's.
		__u32 len = bpf_ntohs(ip->payload_len);
		if (ip->version != 6 || len < sizeof(*udp) || len + sizeof(*ip) > room || !udp->check || !udp->len)
			return 0;
		__builtin_memcpy(d->to.addr, &ip->daddr, 16);
		__builtin_memcpy(d->from.addr, &ip->saddr, 16);
		d->to.ipv6 = d->from.ipv6 = 1;
		d->from.bits = 32 + 128;
	} else {
		return 0;
	}
	d->to.port = bpf_ntohs(udp->dest);
	d->from_port = bpf_ntohs(udp->source);
	return 1;
}

static __always_inline int matches(const struct rule *r, const struct datagram *d)
{
	const __u16 *mac = (const void *)r->mac;
	const __u32 *peer = (const void *)r->peer, *from = (const void *)d->from.addr;

	if (mac[0] != d->mac[0] || mac[1] != d->mac[1] || mac[2] != d->mac[2])
		return 0;
	return !(r->flags & CONNECTED) || (r->peer_port == d->from_port && peer[0] == from[0] &&
				 peer[1] == from[1] && peer[2] == from[2] && peer[3] == from[3]);
}

static __always_inline void *lookup_flow(void *map, const struct datagram *d, struct rule_key to, __u16 vlan,
					 __u32 from_port, __u32 base)
{
	struct flow_key key = {.to = to, .from_port = from_port, .base = base};

	key.to.vlan = vlan;
	__builtin_memcpy(key.from, d->from.addr, 16);
	return lookup(map, &key, sizeof(key));
}

// rule_at returns the rule that has this key, and prefers one for the sender.
static __always_inline const struct rule *rule_at(const struct datagram *d, struct rule_key key)
{
	const struct rule *r = lookup(&rules, &key, sizeof(key));

	if (!r || !(r->flags & HAS_PEERS))
		return r;
	const struct rule *own = lookup_flow(&peers, d, key, r->vlan, d->from_port, 0);
	if (own)
		return own;
	return r->flags & VACANT ? NULL : r;
}

// find returns the rule for the datagram's own address, or else a wildcard's.
static __always_inline const struct rule *find(const struct datagram *d)
{
	const struct rule *r = rule_at(d, d->to);
	struct rule_key key = {.port = d->to.port, .vlan = d->to.vlan, .ipv6 = d->to.ipv6};

	if (!r)
		r = rule_at(d, key);
	if (!r || !(r->flags & WILDCARD))
		return r;
	key = d->to;
	key.port = 0;
	key.vlan = r->vlan;
	const __u8 *untagged_too = lookup(&locals, &key, sizeof(key));
	return untagged_too && (*untagged_too || r->vlan == d->to.vlan) ? r : NULL;
}

// A flow stays on one queue, and so on one CPU at a time: renewing needs no lock.
static __always_inline int admitted(const struct rule *r, const struct datagram *d)
{
	__u32 zero = 0, base = r->base;
	void *table = lookup(&flows, &zero, sizeof(zero));

	if (!table)
		return 0;
	struct admission *a = lookup_flow(table, d, d->to, r->vlan, d->from_port, base);
	if (!a)
		return 0;
	const __u64 *epoch = lookup(&epochs, &base, sizeof(base));
	if (!epoch || *epoch != a->epoch)
		return 0;
	__u64 now = bpf_ktime_get_ns();
	if (now < a->renew)
		return now < a->until;
	a->renew = now + RENEWAL_INTERVAL_NS;
	return 0;
}

static __always_inline int passes_one(__u32 socket)
{
	__u64 *wanted = lookup(&pass_one, &socket, sizeof(socket));

	if (!wanted || !*wanted)
		return 0;
	*wanted = 0;
	return 1;
}

static __always_inline int redirected(struct xdp_md *ctx)
{
	__u32 len = bpf_xdp_get_buff_len(ctx);
	struct ethhdr *eth = (void *)(long)ctx->data;
	struct vlan_tag *tag = (void *)(eth + 1);
	void *end = (void *)(long)ctx->data_end;
	struct datagram d = {};

	if ((void *)(tag + 1) > end)
		return 0;
	for (int i = 0; i < 3; i++)
		d.mac[i] = ((__u16 *)eth->h_dest)[i];
	if (eth->h_proto == bpf_htons(ETH_P_8021Q)) {
		d.to.vlan = bpf_ntohs(tag->tci) & VLAN_ID;
		if (!parse(&d, tag->proto, tag + 1, end, len - sizeof(*eth) - sizeof(*tag)))
			return 0;
	} else if (!parse(&d, eth->h_proto, eth + 1, end, len - sizeof(*eth))) {
		return 0;
	}

	const struct rule *r = find(&d);
	__u32 queue = ctx->rx_queue_index;
	if (!r || queue >= r->queues || len > r->max_frame || !matches(r, &d))
		return 0;

	d.from.vlan = r->vlan;
	const __u8 *allowed = lookup(&sources, &d.from, sizeof(d.from));
	if (allowed && !*allowed)
		return 0;

	if (r->flags & SOURCES && !lookup_flow(&group_sources, &d, d.to, r->vlan, 0, 0))
		return 0;
	if (r->flags & GATED && !admitted(r, &d))
		return 0;
	if (r->flags & PASS_ONE && passes_one(r->base + queue))
		return 0;

	if (bpf_redirect_map(&sockets, r->base + queue, XDP_PASS) != XDP_REDIRECT)
		return 0;
	if (r->flags & STAMP)
		*(__u64 *)eth = bpf_ktime_get_ns();
	count(1 + r->base);
	return 1;
}

SEC("xdp.frags")
int xdpfab(struct xdp_md *ctx)
{
	if (redirected(ctx))
		return XDP_REDIRECT;
	count(0);
	return XDP_PASS;
}

char _license[] SEC("license") = "Dual MIT/GPL";
