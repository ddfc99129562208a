//go:build ignore

// The steering program. It redirects a datagram only if a rule asks for it and
// the kernel would deliver it without ado; all else is the kernel's.
//
// Without CAP_PERFMON the verifier allows neither variable packet offsets nor
// data_end - data, so every offset here is a constant.

#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/udp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "maps.h"

#define DIVERTED -1 // a verdict: XDP_PASS, which is not counted

#define GROUP_BIT 0x01
#define VLAN_ID 0x0fff
#define MORE_FRAGMENTS 0x2000
#define FRAGMENT_OFFSET 0x1fff
#define FRAGMENT_OFFSET_V6 0xfff8
#define MAX_EXTENSIONS 4
#define GOLDEN_RATIO 0x9e3779b1

// reload makes the compiler read the run's variables again, rather than keep them on
// the stack.
#define reload() asm volatile("" ::: "memory")

struct vlan_tag {
	__be16 tci;
	__be16 proto;
};

static __always_inline void *at(struct run *run, void *array, __u32 index)
{
	run->index = index;
	return bpf_map_lookup_elem(array, &run->index);
}

// An address is read as it was written, in four words, which spares the CPU a stall.
static __always_inline void copy_addr(void *to, const void *from)
{
#pragma unroll
	for (int i = 0; i < 4; i++)
		((volatile __u32 *)to)[i] = ((const __u32 *)from)[i];
}

static __always_inline void set_addr(void *to, __u32 first)
{
	const __u32 words[4] = {first};

	copy_addr(to, words);
}

static __always_inline int same_addr(const void *x, const void *y)
{
	const __u32 *a = x, *b = y;

	return a[0] == b[0] && a[1] == b[1] && a[2] == b[2] && a[3] == b[3];
}

static __always_inline void copy_key(struct rule_key *to, const struct rule_key *from)
{
	copy_addr(to->addr, from->addr);
	to->port = from->port;
	to->vlan = from->vlan;
	to->ipv6 = from->ipv6;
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

// parse_ports reads those of a datagram that only the kernel can take, as it comes in
// fragments or with options.
static __always_inline int parse_ports(struct run *run, struct xdp_md *ctx, __u32 offset)
{
	const __be16 *ports = (const void *)run->bytes;

	if (bpf_xdp_load_bytes(ctx, offset, run->bytes, sizeof(run->bytes)))
		return 0;
	// In parse_ip's order, or the compiler joins the two with a choice of offsets.
	run->to.port = bpf_ntohs(ports[1]);
	run->from_port = bpf_ntohs(ports[0]);
	run->obliged = 1;
	return 1;
}

// parse_extensions is parse_ports behind IPv6 extension headers.
static __always_inline int parse_extensions(struct run *run, struct xdp_md *ctx, __u32 next, __u32 offset)
{
	const __be16 *words = (const void *)run->bytes;

#pragma unroll
	for (int i = 0; i < MAX_EXTENSIONS; i++) {
		if (next == IPPROTO_UDP)
			break;
		if (next != IPPROTO_HOPOPTS && next != IPPROTO_ROUTING && next != IPPROTO_DSTOPTS && next != IPPROTO_FRAGMENT)
			return 0;
		if (bpf_xdp_load_bytes(ctx, offset, run->bytes, sizeof(run->bytes)))
			return 0;
		if (next == IPPROTO_FRAGMENT && words[1] & bpf_htons(FRAGMENT_OFFSET_V6))
			return 0;
		offset += 8 + 8 * run->bytes[1];
		next = run->bytes[0];
	}
	return next == IPPROTO_UDP && parse_ports(run, ctx, offset);
}

// parse_ip reads the IP packet at l3, which is that far into the frame. Of a datagram's
// fragments it takes the first.
static __always_inline int parse_ip(struct run *run, struct xdp_md *ctx, __be16 proto, void *l3, void *end, __u32 offset)
{
	struct udphdr *udp;

	if (proto == bpf_htons(ETH_P_IP)) {
		struct iphdr *ip = l3;

		udp = (void *)(ip + 1);
		if ((void *)(udp + 1) > end || ip->protocol != IPPROTO_UDP)
			return 0;
		__u32 len = bpf_ntohs(ip->tot_len);
		if (ip->version != 4 || ip->frag_off & bpf_htons(FRAGMENT_OFFSET) || len < sizeof(*ip) + sizeof(*udp) ||
		    offset + len > run->len)
			return 0;
		reload();
		set_addr(run->to.addr, ip->daddr);
		set_addr(run->from, ip->saddr);
		run->to.ipv6 = 0;
		if (ip->ihl != 5 || ip->frag_off & bpf_htons(MORE_FRAGMENTS))
			return ip->ihl >= 5 && parse_ports(run, ctx, offset + 4 * ip->ihl);
		reload();
		if (!checksum_ok(ip))
			return 0;
		reload();
	} else if (proto == bpf_htons(ETH_P_IPV6)) {
		struct ipv6hdr *ip = l3;

		udp = (void *)(ip + 1);
		if ((void *)(udp + 1) > end || ip->nexthdr == IPPROTO_TCP)
			return 0;
		__u32 len = bpf_ntohs(ip->payload_len);
		if (ip->version != 6 || len < sizeof(*udp) || offset + sizeof(*ip) + len > run->len)
			return 0;
		copy_addr(run->to.addr, &ip->daddr);
		copy_addr(run->from, &ip->saddr);
		run->to.ipv6 = 1;
		// The kernel takes a UDP length of zero for a jumbogram's.
		if (ip->nexthdr != IPPROTO_UDP || !udp->len)
			return parse_extensions(run, ctx, ip->nexthdr, offset + sizeof(*ip));
		if (!udp->check)
			return 0;
	} else {
		return 0;
	}
	run->to.port = bpf_ntohs(udp->dest);
	run->from_port = bpf_ntohs(udp->source);
	run->obliged = 0;
	return 1;
}

static __always_inline int parse(struct run *run, struct xdp_md *ctx)
{
	run->len = bpf_xdp_get_buff_len(ctx);
	struct ethhdr *eth = (void *)(long)ctx->data;
	struct vlan_tag *tag = (void *)(eth + 1);
	void *end = (void *)(long)ctx->data_end;

	if ((void *)(tag + 1) > end)
		return 0;
	for (int i = 0; i < 3; i++)
		run->mac[i] = ((__u16 *)eth->h_dest)[i];
	if (eth->h_proto == bpf_htons(ETH_P_8021Q)) {
		run->to.vlan = bpf_ntohs(tag->tci) & VLAN_ID;
		return parse_ip(run, ctx, tag->proto, tag + 1, end, sizeof(*eth) + sizeof(*tag));
	}
	run->to.vlan = 0;
	return parse_ip(run, ctx, eth->h_proto, eth + 1, end, sizeof(*eth));
}

static __always_inline struct flow_key *flow(struct run *run, const struct rule_key *to, __u16 vlan,
					     __u32 from_port, __u32 base)
{
	run->flow.from_port = from_port;
	run->flow.base = base;
	copy_key(&run->flow.to, to);
	run->flow.to.vlan = vlan;
	copy_addr(run->flow.from, run->from);
	return &run->flow;
}

static __always_inline struct prefix_key *prefix(struct run *run, const void *addr, __u16 vlan)
{
	run->prefix.bits = 32 + (run->to.ipv6 ? 128 : 32);
	run->prefix.vlan = vlan;
	run->prefix.ipv6 = run->to.ipv6;
	copy_addr(run->prefix.addr, addr);
	return &run->prefix;
}

// rule_at copies the rule that has this key to r, and prefers one for the sender.
//
// It returns no pointer, since a second test for NULL is more than Linux 6.1 takes
// without CAP_PERFMON: its verifier also follows the branch that cannot be taken.
static __always_inline int rule_at(struct run *run, const struct rule_key *key, struct rule *r)
{
	const struct rule *found = bpf_map_lookup_elem(&rules, key);

	if (!found)
		return 0;
	*r = *found;
	if (!(r->flags & HAS_PEERS))
		return 1;
	run->by_peer = 1;
	found = bpf_map_lookup_elem(&peers, flow(run, key, r->vlan, run->from_port, 0));
	if (found)
		*r = *found;
	return !(r->flags & VACANT);
}

// find copies to r the rule for the datagram's own address, or else a wildcard's.
static __always_inline int find(struct run *run, struct rule *r)
{
	run->by_peer = 0;
	if (!rule_at(run, &run->to, r)) {
		copy_key(&run->key, &run->to);
		set_addr(run->key.addr, 0);
		if (!rule_at(run, &run->key, r))
			return 0;
	}
	if (!(r->flags & WILDCARD))
		return 1;
	const __u8 *local = bpf_map_lookup_elem(&locals, prefix(run, run->to.addr, r->vlan));
	if (!local || !(*local & (r->vlan == run->to.vlan ? LOCAL : UNTAGGED_TOO)))
		r->flags |= NOT_LOCAL;
	return 1;
}

static __always_inline __u32 cache_index(const struct rule_key *to)
{
	const __u32 *addr = (const void *)to->addr;

	return (((addr[0] ^ addr[3]) * GOLDEN_RATIO >> 26) + to->port + to->vlan) % CACHE_ENTRIES;
}

// refresh makes c the entry of the datagram's destination. Where there is no rule,
// it has one without queues.
static __always_inline void refresh(struct run *run, struct cached *c)
{
	if (c->generation == run->generation && c->to.port == run->to.port && c->to.vlan == run->to.vlan &&
	    c->to.ipv6 == run->to.ipv6 && same_addr(c->to.addr, run->to.addr))
		return;
	if (!find(run, &c->rule))
		c->rule.queues = 0;
	c->generation = run->by_peer ? 0 : run->generation;
	c->has_from = 0;
	copy_key(&c->to, &run->to);
}

static __always_inline int from_peer(const struct run *run, const struct rule *r)
{
	return !(r->flags & CONNECTED) || (r->peer_port == run->from_port && same_addr(r->peer, run->from));
}

static __always_inline int same_mac(const struct run *run, const struct rule *r)
{
	const __u16 *mac = (const void *)r->mac;

	return mac[0] == run->mac[0] && mac[1] == run->mac[1] && mac[2] == run->mac[2];
}

static __always_inline int source_allowed(struct run *run, struct cached *c)
{
	if (c->has_from && same_addr(c->from, run->from))
		return 1;
	const __u8 *allowed = bpf_map_lookup_elem(&sources, prefix(run, run->from, c->rule.vlan));
	if (allowed && !*allowed)
		return 0;
	if (c->rule.flags & SOURCES && !bpf_map_lookup_elem(&group_sources, flow(run, &run->to, c->rule.vlan, 0, 0)))
		return 0;
	c->has_from = 1;
	copy_addr(c->from, run->from);
	return 1;
}

// admitted reports whether the flow is. Its first datagram since then counts as a change.
static __always_inline int admitted(struct run *run, const struct rule *r, struct valve *v)
{
	void *table = at(run, &flows, 0);

	if (!table)
		return 0;
	struct admission *a = bpf_map_lookup_elem(table, flow(run, &run->to, r->vlan, run->from_port, r->base));
	if (!a)
		return 0;
	const __u64 *epoch = at(run, &epochs, r->base);
	if (!epoch || *epoch != a->epoch || bpf_ktime_get_ns() >= a->until)
		return 0;
	if (a->fresh) {
		a->fresh = 0;
		v->generation = 0;
	}
	return 1;
}

// closed also holds where a change may have given the ring a flow of which the socket
// has datagrams.
static __always_inline int closed(const struct run *run, const struct valve *v)
{
	__u64 state = *(volatile __u64 *)&v->state;

	return state & CLOSED || (state & STRAYED && (v->generation != run->generation || run->generation & 1));
}

// pass tells the reader of a datagram that the kernel gets. One CPU at a time runs a
// queue. If the reader clears a flag meanwhile, it finds that set again, which is safe.
static __always_inline int pass(const struct run *run, struct valve *v, __u64 flags)
{
	if (!v->size)
		return XDP_PASS;
	if (closed(run, v))
		flags |= CLOSED;
	v->generation = run->generation;
	v->state = (v->state + ONE_PASSED) | flags;
	return XDP_PASS;
}

// divert is for a datagram that the ring could take, if it were open and had room.
static __always_inline int divert(const struct run *run, struct valve *v)
{
	// A closing that only a change of the maps implies is passed on, to wake the reader.
	if (v->shed && (v->state & CLOSED || !closed(run, v))) {
		v->dropped++;
		return XDP_DROP;
	}
	pass(run, v, CLOSED);
	return DIVERTED;
}

static __always_inline int affords(struct valve *v, __u32 cost)
{
	if ((__s32)(v->known_limit - v->taken - cost) >= 0)
		return 1;
	v->known_limit = *(volatile __u32 *)&v->limit;
	return (__s32)(v->known_limit - v->taken - cost) >= 0;
}

static __always_inline void stamp(struct xdp_md *ctx)
{
	__u64 now = bpf_ktime_get_ns(), *start = (void *)(long)ctx->data;

	if ((void *)(start + 1) <= (void *)(long)ctx->data_end)
		*start = now;
}

// roamed reports whether the flow's last datagram came by another queue, and may be unread.
static __always_inline int roamed(struct run *run)
{
	__u32 flow = (run->hash + run->to.port) * GOLDEN_RATIO;
	struct trail *t = at(run, &trails, flow >> (32 - TRAIL_BITS));

	if (!t || (t->flow == flow && t->socket == run->socket))
		return 0;
	__u32 known = t->flow == flow;
	run->index = t->socket;
	t->flow = flow;
	t->socket = run->socket;
	if (!known)
		return 0;
	const struct valve *last = bpf_map_lookup_elem(&valves, &run->index);
	return last && (last->state & (CLOSED | STRAYED) || last->limit - last->taken != last->size);
}

// dealt returns the queue that decides which of a port's endpoints gets the datagram.
// Where that is by the sender, package fastpath has the kernel compute the same.
static __always_inline __u32 dealt(struct run *run, struct xdp_md *ctx, const struct rule *r)
{
	const volatile __be32 *from = (const void *)run->from;

	if (!(r->flags & ROAMING))
		return ctx->rx_queue_index;
	// Both are loaded, as Linux 6.1 refuses a choice of offsets without CAP_PERFMON.
	__be32 first = from[0], last = from[3];
	run->hash = (bpf_ntohl(run->to.ipv6 ? last : first) * GOLDEN_RATIO + run->from_port) * GOLDEN_RATIO;
	return (run->hash >> 16) % r->queues;
}

// rivalled reports whether the kernel would give the datagram to a connected socket. Nothing
// announces a new one, so only asking for each datagram leaves no gap.
static __always_inline int rivalled(struct run *run, struct xdp_md *ctx)
{
	struct bpf_sock_tuple *t = (void *)&run->flow;
	struct bpf_sock *sk;

	_Static_assert(sizeof(*t) <= sizeof(run->flow), "the tuple borrows the room of a key");
	// Inside the branch, clang would merge these with IPv4's by an offset that Linux 6.1 refuses.
	t->ipv6.sport = bpf_htons(run->from_port);
	t->ipv6.dport = bpf_htons(run->to.port);
	if (run->to.ipv6) {
		copy_addr(t->ipv6.saddr, run->from);
		copy_addr(t->ipv6.daddr, run->to.addr);
		sk = bpf_sk_lookup_udp(ctx, t, sizeof(t->ipv6), BPF_F_CURRENT_NETNS, 0);
	} else {
		t->ipv4.saddr = *(const __be32 *)run->from;
		t->ipv4.daddr = *(const __be32 *)run->to.addr;
		t->ipv4.sport = t->ipv6.sport;
		t->ipv4.dport = t->ipv6.dport;
		sk = bpf_sk_lookup_udp(ctx, t, sizeof(t->ipv4), BPF_F_CURRENT_NETNS, 0);
	}
	if (!sk)
		return 0;
	__u32 state = sk->state;
	bpf_sk_release(sk);
	return state == BPF_TCP_ESTABLISHED;
}

// serve gives a datagram of a rule's endpoint to its ring, or to the kernel.
static __always_inline int serve(struct run *run, struct xdp_md *ctx, struct cached *c)
{
	const struct rule *r = &c->rule;
	struct valve *v = at(run, &valves, r->base + dealt(run, ctx, r));

	if (!v)
		return XDP_PASS;
	run->socket = (v->forward ? v->forward - 1 : r->base) + ctx->rx_queue_index;
	if (run->socket != run->index) {
		v = bpf_map_lookup_elem(&valves, &run->socket);
		if (!v)
			return XDP_PASS;
	}
	if (!same_mac(run, r)) {
		if (!(*(__u8 *)run->mac & GROUP_BIT))
			return pass(run, v, STRAYED);
		run->obliged = 1;
	}
	if (r->flags & NOT_LOCAL || !source_allowed(run, c) || (r->flags & GATED && !admitted(run, r, v)))
		return pass(run, v, STRAYED);
	__u64 must_pass = run->obliged || run->len > r->max_frame ? OBLIGED : 0;
	if (r->flags & ROAMING && v->size && roamed(run))
		must_pass |= OBLIGED | ROAMED;
	if (must_pass) {
		v->shed = 0; // or only such datagrams would get through
		return pass(run, v, CLOSED | must_pass);
	}
	if (v->pass_one) {
		v->pass_one = 0;
		return pass(run, v, CLOSED);
	}
	__u32 cost = run->len > WHOLE_FRAME ? 1 + run->len / LEAST_PART : 1;
	if (v->size && (closed(run, v) || !affords(v, cost)))
		return divert(run, v);
	v->taken += cost;
	if (bpf_redirect_map(&sockets, run->socket, XDP_PASS) != XDP_REDIRECT)
		return XDP_PASS;
	if (r->flags & STAMP)
		stamp(ctx);
	run->index = 1 + r->base;
	return XDP_REDIRECT;
}

// steer returns the verdict. With XDP_REDIRECT, run->index is the frame's entry in counters.
static __always_inline int steer(struct run *run, struct xdp_md *ctx)
{
	if (!parse(run, ctx))
		return XDP_PASS;
	reload();
	const __u64 *latest = at(run, &generation, 0);
	if (!latest)
		return XDP_PASS;
	// The exchange is a barrier: what is read after it is as new as this generation.
	if (run->generation != *latest)
		__sync_lock_test_and_set(&run->generation, *latest);
	struct cached *c = at(run, &cache, cache_index(&run->to));
	if (!c)
		return XDP_PASS;
	refresh(run, c);
	reload();
	if (ctx->rx_queue_index >= c->rule.queues || !from_peer(run, &c->rule))
		return XDP_PASS;
	if (c->rule.flags & YIELDS && rivalled(run, ctx))
		return XDP_PASS;
	return serve(run, ctx, c);
}

SEC("xdp.frags")
int xdpfab(struct xdp_md *ctx)
{
	__u64 zero = 0;
	struct run *run = bpf_map_lookup_elem(&runs, &zero);

	// With PREEMPT_RT, this run may have interrupted another queue's on the same CPU.
	if (!run || run->busy)
		return XDP_PASS;
	run->busy = 1;
	reload();
	int verdict = steer(run, ctx);
	if (verdict == XDP_PASS || verdict == XDP_REDIRECT) {
		__u64 *n = at(run, &counters, verdict == XDP_REDIRECT ? run->index : 0);
		if (n)
			++*n;
	}
	reload();
	run->busy = 0;
	return verdict == DIVERTED ? XDP_PASS : verdict;
}

char _license[] SEC("license") = "Dual MIT/GPL";
