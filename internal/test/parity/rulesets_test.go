package parity

import "github.com/xdpfab/xdpfab/dgram"

const (
	// stateful lets in only answers and the port 7001.
	stateful = `chain filter input 0 drop 'ct state established,related accept; ct state invalid drop; udp dport 7001 accept'` + "\n"
	// closed lets in only answers.
	closed = `chain filter input 0 drop 'ct state established,related accept'` + "\n"
	// otherLink is a table that leads through veth1.
	otherLink = "$IP route add default via $B1 table 7\n"
)

var (
	lost       = outcome{reach: blocked}
	forbidden  = outcome{reach: blocked, shows: "cannot send: operation not permitted"}
	unanswered = outcome{reach: heard, shows: "cannot send: operation not permitted"}
	onSocket   = outcome{way: kernel}
)

var filters = map[string]setup{
	"no rules, server":         {},
	"no rules, client":         {role: client},
	"no rules, wildcard":       {local: "ANY:7001", to: "A:7001"},
	"input drop":               {host: `chain filter input 0 drop`, want: lost},
	"input drop, client":       {host: `chain filter input 0 drop`, role: client, want: outcome{reach: heard}},
	"input drop, wildcard":     {host: `chain filter input 0 drop`, local: "ANY:7001", to: "A:7001", want: lost},
	"input drop, legacy":       {host: `$LEGACY -P INPUT DROP`, want: lost},
	"input drop, iptables-nft": {host: `$IPT -P INPUT DROP`, want: lost},
	"prerouting drop":          {host: `chain filter prerouting -300 accept 'udp dport 7001 drop'`, want: lost},
	"ingress drop":             {host: `nft 'table netdev t { chain c { type filter hook ingress device veth0 priority 0; udp dport 7001 drop; }; }'`, want: lost},
	"egress drop": {
		host: `nft 'table netdev t { chain c { type filter hook egress device veth0 priority 0; udp dport 9000 drop; }; }'`,
		role: client, want: lost,
	},
	"output drop":                 {host: `chain filter output 0 drop`, role: client, want: forbidden},
	"output drop, server":         {host: `chain filter output 0 drop`, want: unanswered},
	"output drop, legacy":         {host: `$LEGACY -A OUTPUT -p udp -j DROP`, role: sender, want: forbidden},
	"output drop by owner":        {host: `chain filter output 0 accept 'meta skuid 0 drop'`, role: client, want: forbidden},
	"postrouting drop":            {host: `chain filter postrouting 0 drop`, role: client, want: forbidden},
	"queue without a reader":      {host: `$LEGACY -A INPUT -p udp -j NFQUEUE`, want: lost},
	"port allowed, stateless":     {host: `chain filter input 0 drop 'udp dport 7001 accept'`},
	"port allowed":                {host: stateful},
	"port allowed, wildcard":      {host: stateful, local: "ANY:7001", to: "A:7001"},
	"port allowed, legacy":        {host: `$LEGACY -P INPUT DROP; $LEGACY -A INPUT -p udp --dport 7001 -m conntrack --ctstate NEW,ESTABLISHED -j ACCEPT`, want: onSocket},
	"port allowed, fragments":     {host: stateful, size: 3000, want: onSocket},
	"other port allowed":          {host: stateful, local: "A:7002", want: lost},
	"answers allowed":             {host: closed, role: client},
	"answers allowed, sender":     {host: closed, role: sender},
	"answers allowed, server":     {host: closed, want: lost},
	"only answers go out":         {host: `chain filter output 0 drop 'ct state established accept'`},
	"closed port of the peer":     {host: closed, role: client, to: "B:9001", want: outcome{reach: refused, shows: "connection refused"}},
	"source not in the set":       {host: `chain filter input 0 drop "$NF saddr { $B1, $VIP } accept"`, want: lost},
	"reverse path by fib":         {host: `$IP route add $FARNET via $B1; chain filter prerouting 0 accept 'fib saddr . iif oif missing drop'`, peer: "FAR:9000", want: lost},
	"other family's table":        {host: `if [ $NF = ip ]; then ip6tables-nft -P INPUT DROP; else iptables-nft -P INPUT DROP; fi`},
	"untracked port":              {host: stateful + `chain filter prerouting -300 accept notrack; chain filter output -300 accept notrack`},
	"conntrack zone":              {host: stateful + `chain filter prerouting -300 accept 'ct zone set 5'; chain filter output -300 accept 'ct zone set 5'`, want: onSocket},
	"reverse path by fib, passed": {host: stateful + `chain filter prerouting 0 accept 'fib saddr . iif oif missing drop'`},
	"logged":                      {host: `chain filter input 0 accept 'udp dport 7001 log group 1'`, want: outcome{way: ringsOut, path: dgram.PathKernel, reason: "chain input of table inet t has `log`"}},
	"limit on another port":       {host: stateful + `nft insert rule inet t input udp dport 7002 limit rate over 1/hour drop`},
	"recent":                      {host: `$IPT -A INPUT -p udp -m recent --rcheck -j DROP`, want: outcome{way: ringsOut}},
	"open legacy table":           {host: `$LEGACY -A FORWARD -j DROP; $LEGACY -t mangle -L -n`},
	"egress to another link": {
		host: `nft 'table netdev t { chain c { type filter hook egress device veth0 priority 0; udp dport 9000 ether daddr set 02:00:00:00:01:01 fwd to veth1; }; }'`,
		role: client, want: outcome{way: ringsIn, shows: "on veth1"},
	},
}

// What follows has the shape of the rules that these products install.
const (
	ufw = `$IPT-restore <<END
*filter
:INPUT DROP
:FORWARD DROP
:ufw-before-input -
:ufw-not-local -
:ufw-user-input -
-A INPUT -j ufw-before-input
-A ufw-before-input -i lo -j ACCEPT
-A ufw-before-input -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
-A ufw-before-input -m conntrack --ctstate INVALID -j DROP
-A ufw-before-input -j ufw-not-local
-A ufw-before-input -j ufw-user-input
-A ufw-not-local -m addrtype --dst-type LOCAL -j RETURN
-A ufw-not-local -j DROP
-A ufw-user-input -p udp --dport 7001 -j ACCEPT
COMMIT
END
`
	firewalld = `nft 'table inet firewalld {
	chain public { udp dport 7001 accept; }
	chain mangle_PREROUTING { type filter hook prerouting priority -140; }
	chain mangle_OUTPUT { type route hook output priority -140; }
	chain nat_PREROUTING { type nat hook prerouting priority -90; }
	chain filter_PREROUTING { type filter hook prerouting priority 10; meta nfproto ipv6 fib saddr . mark . iif oif missing drop; }
	chain filter_INPUT {
		type filter hook input priority 10
		ct state { established, related } accept; ct status dnat accept; ct state invalid drop
		iifname veth0 jump public
		reject with icmpx admin-prohibited
	}
	chain filter_OUTPUT {
		type filter hook output priority 10
		ct state { established, related } accept
		ip6 daddr { ::/96, ::ffff:0.0.0.0/96, 2002::/24 } reject with icmpv6 addr-unreachable
	}
}'
`
	// The container is the peer, at B1.
	docker = `$IPT-restore <<END
*nat
:DOCKER -
-A PREROUTING -m addrtype --dst-type LOCAL -j DOCKER
-A OUTPUT -m addrtype --dst-type LOCAL -j DOCKER
-A POSTROUTING -s $B1 ! -o veth1 -j MASQUERADE
-A DOCKER ! -i veth1 -p udp --dport 9000 -j DNAT --to-destination $B1
COMMIT
*filter
:FORWARD DROP
-A FORWARD -o veth1 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
COMMIT
END
`
	kubeProxy = `$IPT-restore <<END
*nat
:KUBE-SERVICES -
:KUBE-SEP -
-A PREROUTING -j KUBE-SERVICES
-A OUTPUT -j KUBE-SERVICES
-A KUBE-SERVICES -d $VIP -p udp --dport 53 -j KUBE-SEP
-A KUBE-SEP -j MARK --or-mark 0x4000
-A KUBE-SEP -p udp -j DNAT --to-destination $PEER
-A POSTROUTING -m mark --mark 0x4000/0x4000 -j MASQUERADE
COMMIT
*filter
-A INPUT -m conntrack --ctstate INVALID -j DROP
-A OUTPUT -d $VIP -p udp --dport 54 -j REJECT
COMMIT
END
`
	// The tunnel is veth1.
	wgQuick = otherLink + `$IP rule add not fwmark 51820 table 7; $IP rule add table main suppress_prefixlength 0
chain filter prerouting -150 accept 'meta l4proto udp meta mark set ct mark'
chain filter postrouting -150 accept 'meta l4proto udp meta mark 51820 ct mark set mark'
`
	killSwitch = `chain filter output 0 accept 'oifname != veth1 meta mark != 51820 fib daddr type != local drop'` + "\n"
	natRouter  = stateful + `chain nat postrouting 100 accept "oifname veth0 $NF saddr $A1/$LEN masquerade"` + "\n"
)

var products = map[string]setup{
	"ufw, port allowed":            {host: ufw},
	"ufw, port closed":             {host: ufw, local: "A:7002", want: lost},
	"ufw, client":                  {host: ufw, local: "A:7002", role: client},
	"firewalld, port allowed":      {host: firewalld},
	"firewalld, port closed":       {host: firewalld, local: "A:7002", want: lost},
	"docker, server on the host":   {host: docker},
	"docker, port is published":    {host: docker, local: "A:9000", want: lost},
	"kubernetes, service":          {host: kubeProxy, role: client, to: "VIP:53", want: onSocket},
	"kubernetes, empty service":    {host: kubeProxy, role: client, to: "VIP:54", want: outcome{reach: refused, shows: "not permitted"}},
	"kubernetes, straight to pod":  {host: kubeProxy, role: client},
	"vpn, through the tunnel":      {host: wgQuick + killSwitch, role: client, local: "ANY:7001", peer: "FAR:9000", want: outcome{shows: "on veth1"}},
	"vpn, kill switch":             {host: wgQuick + killSwitch, role: client, want: forbidden},
	"nat router, own address":      {host: natRouter, role: client},
	"nat router, from the LAN one": {host: natRouter, role: client, local: "A1:7001", want: onSocket},
}

var translations = map[string]setup{
	"redirect": {
		host: `chain nat prerouting -100 accept 'udp dport 53 redirect to :7001'`,
		to:   "A:53", want: outcome{way: kernel, shows: "SrcPort=53"},
	},
	"redirect, legacy": {
		host: `$LEGACY -t nat -A PREROUTING -p udp --dport 53 -j REDIRECT --to-ports 7001`,
		to:   "A:53", want: outcome{way: kernel, shows: "SrcPort=53"},
	},
	"redirect, asked directly": {host: `chain nat prerouting -100 accept 'udp dport 53 redirect to :7001'`},
	"redirect away":            {host: `chain nat prerouting -100 accept 'udp dport 7001 redirect to :7002'`, want: lost},
	"dnat on input":            {host: `chain nat prerouting -100 accept "$NF daddr $VIP dnat $NF to $A"`, to: "VIP:7001", want: onSocket},
	"snat on input":            {host: `chain nat input 100 accept "udp dport 7001 snat $NF to $FAR"`, want: onSocket},
	"dnat on output":           {host: `chain nat output -100 accept "$NF daddr $VIP udp dport 53 dnat $NF to $PEER"`, role: client, to: "VIP:53", want: onSocket},
	"dnat on output, sender":   {host: `chain nat output -100 accept "$NF daddr $VIP udp dport 53 dnat $NF to $PEER"`, role: sender, to: "VIP:53", want: onSocket},
	"snat of the port": {
		host: `chain nat postrouting 100 accept 'udp sport 7001 masquerade to :7777'`,
		role: client, want: outcome{way: kernel, shows: "SrcPort=7777"},
	},
	"mark for another link": {
		host: otherLink + `$IP rule add fwmark 7 table 7; chain route output -150 accept 'udp dport 9000 meta mark set 7'`,
		role: client, peer: "FAR:9000", want: outcome{way: ringsIn, shows: "on veth1"},
	},
	"mark for another link, legacy": {
		host: otherLink + `$IP rule add fwmark 7 table 7; $LEGACY -t mangle -A OUTPUT -p udp -j MARK --set-mark 7`,
		peer: "FAR:9000", want: outcome{way: kernel, shows: "on veth1"},
	},
	"TOS for another link": {
		only: 4, host: otherLink + `ip rule add tos 0x10 table 7; chain route output -150 accept 'udp dport 9000 ip dscp set 4'`,
		role: client, peer: "FAR:9000", want: outcome{way: ringsIn, shows: "on veth1"},
	},
	"DSCP rewritten": {host: `chain filter postrouting 0 accept "$NF dscp set ef"`, role: client, want: outcome{way: ringsIn, shows: "=184 "}},
	"hop limit rewritten": {
		host: `if [ $NF = ip ]; then $IPT -t mangle -A POSTROUTING -j TTL --ttl-set 9; else $IPT -t mangle -A POSTROUTING -j HL --hl-set 9; fi`,
		want: outcome{way: ringsIn, shows: "=9 "},
	},
	"stateless NAT": {
		host: `chain filter prerouting -300 accept 'udp dport 53 udp dport set 7001'; chain filter output -300 accept 'udp sport 7001 udp sport set 53'`,
		to:   "A:53", want: outcome{way: kernel, shows: "SrcPort=53"},
	},
	"mark that no rule reads": {host: `chain route output -150 accept 'meta mark set 7'`, role: client},
}

var changes = map[string]setup{
	"first rule comes later":        {then: `chain filter input 0 drop`, after: lost},
	"first rule comes later, out":   {role: client, then: `chain filter output 0 drop`, after: forbidden},
	"first legacy rule comes later": {then: `$LEGACY -P INPUT DROP`, unannounced: true, after: lost},
	"rule added later":              {host: stateful, then: `nft insert rule inet t input udp dport 7001 drop`, after: lost},
	"output rule added later":       {host: stateful, then: `chain filter output 0 drop`, after: unanswered},
	"legacy rule added later":       {host: `$LEGACY -L -n`, then: `$LEGACY -A INPUT -p udp -j DROP`, unannounced: true, after: lost},
	"legacy output rule added later": {
		host: `$LEGACY -L -n`, role: client, then: `$LEGACY -A OUTPUT -p udp -j DROP`, unannounced: true, after: forbidden,
	},
	"source banned later": {
		host: `nft "table inet t { set banned { typeof $NF saddr; }; }"; chain filter input 0 accept "$NF saddr @banned drop"`,
		then: `nft add element inet t banned { $B }`, after: lost,
	},
	"NAT comes later": {
		role: client, then: `chain nat postrouting 100 accept 'udp sport 7001 masquerade to :7777'`,
		after: outcome{way: kernel, shows: "SrcPort=7777"},
		// An answer still on its way would make an entry without NAT, for a socket too.
		awaited: "firewall",
	},
	"set element expires": {
		host: `nft 'table inet t { set open { type inet_service; flags timeout; elements = { 7001 }; }; }'; chain filter input 0 drop 'udp dport @open accept'`,
		then: `nft 'flush set inet t open; add element inet t open { 7001 timeout 100ms }'; sleep 0.2`, want: outcome{way: ringsOut}, after: lost,
	},
	"harmless rule added later": {host: stateful, then: `nft add rule inet t input tcp dport 22 accept`},
	"port opened later":         {host: closed, want: lost, then: `nft add rule inet t input udp dport 7001 accept`},
	"ruleset flushed":           {host: closed, want: lost, then: `nft flush ruleset`},
	"routing rule for a mark comes later": {
		host: otherLink + `chain route output -150 accept 'meta mark set 7'`, role: client, peer: "FAR:9000",
		then: `$IP rule add fwmark 7 table 7`, after: outcome{way: ringsIn, shows: "on veth1"},
	},
}
