package parity

import "github.com/xdpfab/xdpfab/dgram"

var viaOtherLink = outcome{way: anyWay, shows: "on veth1"}

func unsendable(why string) outcome { return outcome{reach: blocked, shows: "cannot send: " + why} }

var routes = map[string]setup{
	"gateway":           {role: client, peer: "FAR:9000"},
	"blackhole":         {host: `$IP route add blackhole $FARNET`, role: sender, peer: "FAR:9000", want: unsendable("invalid argument")},
	"prohibit":          {host: `$IP route add prohibit $FARNET`, role: sender, peer: "FAR:9000", want: unsendable("permission denied")},
	"unreachable":       {host: `$IP route add unreachable $FARNET`, role: sender, peer: "FAR:9000", want: unsendable("no route to host")},
	"throw":             {host: `$IP route add throw $FARNET`, role: sender, peer: "FAR:9000", want: unsendable("network is unreachable")},
	"blackhole later":   {role: client, peer: "FAR:9000", then: `$IP route add blackhole $FARNET`, after: unsendable("invalid argument")},
	"rule prohibits":    {host: `$IP rule add ipproto udp dport 9000 prohibit`, role: sender, want: unsendable("permission denied")},
	"rule by source":    {host: otherLink + `$IP rule add from $A table 7`, peer: "FAR:9000", want: viaOtherLink},
	"rule by own port":  {host: otherLink + `$IP rule add sport 7001 table 7`, peer: "FAR:9000", want: viaOtherLink},
	"rule by peer port": {host: otherLink + `$IP rule add dport 9000 table 7`, role: sender, peer: "FAR:9000", want: viaOtherLink},
	"rule by user":      {host: otherLink + `$IP rule add uidrange 0-0 table 7`, role: client, peer: "FAR:9000", want: viaOtherLink},
	"nexthop object":    {host: `$IP nexthop add id 1 via $B1 dev veth1; $IP route add $FARNET nhid 1`, peer: "FAR:9000", want: viaOtherLink},
	"route's hop limit": {host: `$IP route add $FARNET via $B hoplimit 9`, role: client, peer: "FAR:9000", want: outcome{shows: "=9 "}},
	"route's MTU":       {host: `$IP route add $FARNET via $B mtu 1280`, role: client, peer: "FAR:9000", size: 1400, want: outcome{way: ringsIn}},
	"route's locked MTU": {
		host: `$IP route add $FARNET via $B mtu lock 1400`, role: client, peer: "FAR:9000", want: outcome{way: anyWay},
	},
	"route's source": {
		host: `ip addr add $SECOND/$LEN dev veth0 $NODAD; $IP route add $FARNET via $B src $SECOND`,
		role: sender, local: "ANY:7001", peer: "FAR:9000", want: outcome{shows: "7 DstIP"},
	},
	"encapsulating route": {
		only: 4, host: `ip route add $FARNET encap ip id 1 dst $B1 via $B`, role: client, peer: "FAR:9000", want: outcome{way: anyWay},
	},
	"second address":           {host: `ip addr add $SECOND/$LEN dev veth0 $NODAD`, local: "SECOND:7001"},
	"second address, wildcard": {host: `ip addr add $SECOND/$LEN dev veth0 $NODAD`, local: "ANY:7001", to: "SECOND:7001"},
	"address of the other link": {
		remote: `$IP route add $A1 via $A metric 1`, local: "A1:7001", want: outcome{way: anyWay},
	},
	"anycast on lo":           {host: `ip addr add $VIP dev lo $NODAD`, local: "VIP:7001", want: outcome{way: anyWay}},
	"anycast on lo, wildcard": {host: `ip addr add $VIP dev lo $NODAD`, local: "ANY:7001", to: "VIP:7001"},
	"anycast withdrawn": {
		host: `ip addr add $VIP dev lo $NODAD`, local: "ANY:7001", to: "VIP:7001", then: `$IP addr flush to $VIP dev lo`, after: lost,
	},
	"local route":       {host: `$IP route add local $VIPNET dev lo`, local: "ANY:7001", to: "VIP:7001", want: outcome{way: anyWay}},
	"not a local route": {local: "ANY:7001", to: "VIP:7001", want: lost},
	"rule ahead of the local table": {
		host: `$IP rule add pref 9 table local; $IP rule del pref 0; $IP rule add pref 5 iif veth0 blackhole`, want: lost,
	},
	"rule for a mark ahead of the local table": {
		host: `$IP rule add pref 9 table local; $IP rule del pref 0; $IP rule add pref 5 fwmark 7 blackhole`,
	},
}

const (
	delLocal = `$IP route del local $A dev veth0 table local` + "\n"
	addLocal = `$IP route add local $A dev veth0 table local`
	// IPv4 binds only to an address that has its local route.
	bindAnything = `net ipv4/ip_nonlocal_bind 1;`
	// The kernel heeds no change of the rules until one has been added.
	ownRules = `$IP rule add pref 100 table 7;`
)

var (
	onRings   = outcome{path: dgram.PathXDP}
	notLocal  = outcome{reach: blocked, path: dgram.PathKernel, reason: "table local"}
	otherOnly = outcome{reach: blocked, path: dgram.PathXDP} // a wildcard has other addresses
)

// localTable has addresses that stay on their interface, whatever the routing says.
var localTable = map[string]setup{
	"no local route":             {host: bindAnything + delLocal, want: notLocal, then: addLocal, after: onRings},
	"no local route, wildcard":   {host: delLocal, local: "ANY:7001", to: "A:7001", want: otherOnly, then: addLocal, after: onRings},
	"local route goes":           {want: onRings, then: delLocal, after: notLocal, undo: addLocal},
	"local route goes, wildcard": {local: "ANY:7001", to: "A:7001", want: onRings, then: delLocal, after: otherOnly, undo: addLocal},
	"local route goes, client": {
		role: client, want: onRings, then: delLocal, after: outcome{reach: heard, path: dgram.PathKernel, reason: "table local"}, undo: addLocal,
	},
	"another address's local route goes": {
		local: "ANY:7001", to: "A:7001", then: `$IP route del local $A1 dev veth1 table local`, after: onRings,
	},
	"local table flushed": {then: `$IP route flush table local`, after: notLocal},
	"local route gives way to a blackhole": {
		then: delLocal + `$IP route add blackhole $A table local`, after: notLocal,
	},
	"blackhole ahead of the local route": {
		only: 4, then: `ip route prepend blackhole $A table local`, after: notLocal, undo: `ip route del blackhole $A table local`,
	},
	"local route for one TOS":                   {only: 4, then: delLocal + addLocal + ` tos 0x10`, after: notLocal},
	"local route in a table that no rule names": {then: delLocal + `$IP route add local $A dev veth0 table 7`, after: notLocal},
	"local route in the main table": {
		then: delLocal + `$IP route add local $A dev veth0 table main`, after: outcome{way: anyWay, path: dgram.PathKernel},
	},
	"local route goes with another link": {
		only: 4, host: delLocal + `ip route add local $A dev veth1 table local`, then: `ip link del veth1`, after: notLocal,
	},
	"no rule for the local table": {want: onRings, then: ownRules + `$IP rule del pref 0`, after: notLocal, undo: `$IP rule add pref 0 table local`},
	"no rule at all":              {then: ownRules + `$IP rule flush; $IP rule del pref 0`, after: notLocal},
	"local table for the other link only": {
		then: `$IP rule add pref 9 iif veth1 table local; $IP rule del pref 0`, after: notLocal,
	},
	"local table for the other port only": {
		then: `$IP rule add pref 9 ipproto udp dport 53 table local; $IP rule del pref 0`, after: notLocal,
	},
	"local table after a rule for the other link": {
		host: `$IP rule add pref 8 iif veth1 table local; $IP rule add pref 9 table local; $IP rule del pref 0`, want: onRings,
	},
}

var sysctls = map[string]setup{
	"ip_default_ttl":         {only: 4, host: `net ipv4/ip_default_ttl 7`, want: outcome{shows: "TTL=7 "}},
	"ip_default_ttl later":   {only: 4, then: `net ipv4/ip_default_ttl 7`, unannounced: true, after: outcome{shows: "TTL=7 "}},
	"hop_limit":              {only: 6, host: `net ipv6/conf/veth0/hop_limit 7`, want: outcome{shows: "HopLimit=7 "}},
	"hop_limit later":        {only: 6, then: `net ipv6/conf/veth0/hop_limit 7`, unannounced: true, after: outcome{shows: "HopLimit=7 "}},
	"ip_no_pmtu_disc":        {only: 4, host: `net ipv4/ip_no_pmtu_disc 1`, role: client, want: outcome{way: anyWay, shows: "Flags= "}},
	"IPv6 MTU":               {only: 6, host: `net ipv6/conf/veth0/mtu 1280`, size: 1400, want: outcome{way: ringsIn}},
	"auto_flowlabels off":    {only: 6, host: `net ipv6/auto_flowlabels 0`, want: outcome{shows: "FlowLabel=0 "}},
	"auto_flowlabels opt-in": {only: 6, host: `net ipv6/auto_flowlabels 2`, role: client, want: outcome{shows: "FlowLabel=0 "}},
	"auto_flowlabels forced": {only: 6, host: `net ipv6/auto_flowlabels 3`, role: client, want: outcome{shows: "FlowLabel=1 "}},
	"disable_ipv6 later":     {only: 6, local: "ANY:7001", to: "A:7001", then: `net ipv6/conf/veth0/disable_ipv6 1`, after: lost},
	"nonlocal bind":          {host: `net ipv4/ip_nonlocal_bind 1; net ipv6/ip_nonlocal_bind 1`, local: "VIP:7001", want: lost},
	"nonlocal bind, then failover": {
		host: `net ipv4/ip_nonlocal_bind 1; net ipv6/ip_nonlocal_bind 1`, local: "SECOND:7001", want: lost,
		remote: `$IP route add $SECOND via $A`, then: `ip addr add $SECOND/$LEN dev veth0 $NODAD`,
	},
	"strict rp_filter": {only: 4, host: `net ipv4/conf/all/rp_filter 1; ip route add $FARNET via $B1`, peer: "FAR:9000", want: lost},
	"loose rp_filter":  {only: 4, host: `net ipv4/conf/all/rp_filter 2; ip route add $FARNET via $B1`, peer: "FAR:9000", want: viaOtherLink},
	"forwarding":       {host: `net ipv4/ip_forward 1; net ipv6/conf/all/forwarding 1`, local: "ANY:7001", to: "A:7001"},
	"forwarding, not for us": {
		host: `net ipv4/ip_forward 1; net ipv6/conf/all/forwarding 1; $IP route add blackhole $VIPNET`, local: "ANY:7001", to: "VIP:7001", want: lost,
	},
}

const (
	tbf = `tc qdisc add dev veth0 root tbf rate 1gbit burst 64k limit 64k`
	// tcDrop is a classic BPF program that returns TC_ACT_SHOT.
	tcDrop = ` bpf da bytecode '1,6 0 0 2'`
)

var shapers = map[string]setup{
	"tbf":               {host: tbf, want: onSocket},
	"tbf comes later":   {role: client, then: tbf, after: onSocket},
	"tbf goes":          {host: tbf, want: onSocket, then: `tc qdisc del dev veth0 root`},
	"tbf on other link": {host: `tc qdisc add dev veth1 root tbf rate 1gbit burst 64k limit 64k`},
	"plain qdiscs":      {host: `tc qdisc add dev veth0 root pfifo; tc qdisc add dev veth0 clsact`},
	"tc ingress filter": {host: `tc qdisc add dev veth0 clsact; tc filter add dev veth0 ingress` + tcDrop, want: lost},
	"tc ingress filter comes later": {
		host: `tc qdisc add dev veth0 clsact`, then: `tc filter add dev veth0 ingress` + tcDrop, after: lost,
	},
	"tc egress redirect": {
		host: `tc qdisc add dev veth0 clsact; tc filter add dev veth0 egress u32 match u32 0 0 action mirred egress redirect dev veth1`,
		role: client, want: outcome{reach: blocked, shows: "on veth1"},
	},
}
