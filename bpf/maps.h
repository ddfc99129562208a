// The maps of the steering program. They may be pinned, so docs/pinning.md specifies
// them: with any change here or in steer.c, raise layoutVersion in pin.go.

#define CACHE_ENTRIES 64
#define TRAIL_BITS 14

// The flags of a rule.
#define CONNECTED 0x01
#define WILDCARD 0x02 // its key's address is zero, and stands for those in locals
#define GATED 0x04
#define STAMP 0x08
#define SOURCES 0x10
#define SHARED 0x20
#define ROAMING 0x40 // a flow may change its queue
#define HAS_PEERS 0x80 // the rules in peers come before it
#define VACANT 0x100 // it is no rule, and exists for HAS_PEERS alone
#define YIELDS 0x200 // a connected socket may share the port
#define NOT_LOCAL 0x400 // only in the cache: a wildcard, for an address that it does not stand for

// The values of locals.
#define LOCAL 0x01
#define UNTAGGED_TOO 0x02 // also in a frame that has lost its tag

// The flags of a valve's state. The bits above them count what was passed.
#define CLOSED 0x01 // the kernel gets all
#define STRAYED 0x02 // it has got a datagram of a flow that is not the ring's
#define OBLIGED 0x04 // it has got one of the ring's flows that no ring can take
#define ROAMED 0x08 // it has got one whose flow has unread datagrams on another queue
#define ONE_PASSED 0x100

// A frame costs as much credit as it may take entries of the ring.
#define WHOLE_FRAME 1536
#define LEAST_PART 1024

// An IPv4 address fills the first four bytes of an address field. Ports and
// VLANs are in host order.
struct rule_key {
	__u8 addr[16];
	__u16 port;
	__u16 vlan; // as seen in the frame
	__u32 ipv6;
} __attribute__((aligned(8)));

struct rule {
	__u8 peer[16];
	__u32 base;
	__u32 queues;
	__u32 max_frame;
	__u16 peer_port;
	__u16 vlan; // whose sources apply
	__u8 mac[ETH_ALEN];
	__u16 flags;
} __attribute__((aligned(8)));

// The VLAN of a flow is its rule's. A field that a map does not go by is zero.
struct flow_key {
	struct rule_key to;
	__u8 from[16];
	__u32 from_port;
	__u32 base;
};

struct admission {
	__u64 until; // on the clock of bpf_ktime_get_ns
	__u64 epoch;
	__u64 fresh; // the kernel had the flow's last datagram
};

// A valve makes one queue of an RX ring and its endpoint's kernel socket: see package
// internal/valve, which reads and writes it through mapped memory.
struct valve {
	__u64 state;
	__u64 generation; // at the last pass
	__u64 dropped;
	__u32 taken; // the credit that was used
	__u32 known_limit; // spares most frames the reader's cache line
	__u32 size; // of the ring; zero: it takes every frame
	__u32 forward; // nonzero: one more than the base whose sockets serve this queue
	__u32 pass_one;
	__u32 shed; // drop what the kernel would get for want of an open ring
	__u32 unused[4];

	__u32 limit; // of taken
	__u32 also_unused[15];
};

struct prefix_key {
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

// The answers of rules, locals and sources for one destination. Asking those maps
// would be half of the program's work.
struct cached {
	__u64 generation; // zero: empty
	struct rule_key to;
	struct rule rule;
	__u8 from[16]; // the last source that was allowed
	__u64 has_from;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, CACHE_ENTRIES);
	__type(key, __u32);
	__type(value, struct cached);
} cache SEC(".maps");

// A run's variables. Without CAP_PERFMON, the verifier follows most stores to the
// stack with a barrier that costs as much as a lookup, and Linux 6.1 refuses a
// second narrow store to one word of it.
struct run {
	__u64 generation; // the latest that this CPU has seen

	// What the frame's headers say.
	struct rule_key to;
	__u8 from[16];
	__u16 from_port;
	__u16 mac[3];
	__u32 len;
	__u8 bytes[4]; // from further in than the verifier lets us point
	__u32 obliged; // only the kernel can make a datagram of it

	__u16 busy;
	__u16 by_peer; // another sender might have got another rule

	// The keys of lookups.
	__u32 index;
	__u32 socket;
	__u32 hash; // of the sender
	__u32 unused;
	struct rule_key key;
	struct flow_key flow;
	struct prefix_key prefix;
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct run);
} runs SEC(".maps");

// The loader counts this up before and after each change, which empties the cache. It is
// odd meanwhile, as the program sees parts of a change before its end.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u64);
} generation SEC(".maps");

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

// The socket that had a flow's last datagram, under a ROAMING rule.
struct trail {
	__u32 flow;
	__u32 socket;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1 << TRAIL_BITS);
	__type(key, __u32);
	__type(value, struct trail);
} trails SEC(".maps");

// The loader sizes the other maps.

// The host's addresses, by the rule's VLAN.
struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct prefix_key);
	__type(value, __u8);
} locals SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, struct prefix_key);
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

// By socket.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__type(key, __u32);
	__type(value, struct valve);
} valves SEC(".maps");

// Entry 0 counts what was passed, but not for want of an open ring; entry 1 + base what went to that endpoint.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__type(key, __u32);
	__type(value, __u64);
} counters SEC(".maps");
