//go:build linux

package ruleset

import (
	"bufio"
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

var (
	rulesets  = flag.Int("rulesets", 200, "how many rulesets to generate")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first")
)

// generator writes rulesets about the ports 7000 to 7003 and the hosts of a Pair.
type generator struct{ *rand.Rand }

// pick takes choices that are separated by "|".
func (g generator) pick(choices string) string {
	list := strings.Split(choices, "|")
	text := list[g.IntN(len(list))]
	for _, blank := range [][2]string{
		{"PORT", "7000|7001|7002|7003"}, {"NOT", "||!="}, {"BANG", "||!"}, {"SIDE", "s|d"}, {"HOST", "1|2|3"}, {"NUM", "0|1|2|3"},
		{"END", "accept|drop|return|continue"},
	} {
		for strings.Contains(text, blank[0]) {
			values := strings.Split(blank[1], "|")
			text = strings.Replace(text, blank[0], values[g.IntN(len(values))], 1)
		}
	}
	return text
}

const (
	nftTests = `udp SIDEport NOT PORT|udp SIDEport < PORT|udp SIDEport >= PORT|udp SIDEport NOT 7001-7002|th SIDEport NOT { 53, PORT }|` +
		`udp SIDEport NOT { 1-7000, 7003-65535 }|tcp dport 7000|ip SIDEaddr NOT 198.18.0.HOST|ip SIDEaddr NOT 198.18.0.2/31|` +
		`ip6 SIDEaddr NOT 2001:db8::HOST|ip6 SIDEaddr { 2001:db8::2/127, 2001:db8:7::/64 }|ip SIDEaddr . udp SIDEport NOT { 198.18.0.HOST . PORT }|` +
		`ip SIDEaddr . udp SIDEport { 198.18.0.2/31 . 7001-7002 }|udp SIDEport NOT @ports|udp SIDEport @rest|udp length > 100|meta length < 90|` +
		`@th,64,8 NOT 1|@th,800,8 1|ip ttl NOT 9|ip6 hoplimit 9|ip dscp NOT 8|ip frag-off & 0x1fff NOT 0|exthdr frag missing|rt type 0|` +
		`iifname NOT veth0|oifname NOT "ve*"|iif NOT lo|oif NOT veth0|meta nfproto NOT ipv4|meta protocol NOT ip6|meta l4proto NOT udp|` +
		`meta mark NOT NUM|meta mark & 1 == 1|meta mark { 1-2 }|fib SIDEaddr type NOT local|counter|` +
		`ip SIDEaddr NOT { 198.18.0.HOST, 198.19.0.0/16 }|ip6 SIDEaddr NOT 2001:db8::/64|udp SIDEport @brief|udp checksum > 30000|ip id & 1 == 1|meta random > 2000000000`
	nftStateful = `ct state NOT established|ct state new,untracked|ct state { established, related }|ct state invalid|ct status dnat|` +
		`ct status seen-reply|ct direction reply|ct mark NOT NUM`
	nftActions = `accept|accept|accept|drop|drop|return|counter|meta mark set NUM|meta mark set meta mark ^ 1|meta mark set udp dport map { PORT : NUM }|` +
		`udp SIDEport vmap { 7000 : END, 7001-7002 : END }|udp length vmap { 9 : END, * : END }|notrack|limit rate over 1/hour drop|@th,64,8 set 7`
	xtTests = `-p udp BANG --SIDEport PORT|-p udp --sport PORT --dport 7001:7002|-p udp -m multiport BANG --SIDEports 53,PORT|` +
		`-p udp -m multiport --ports 7002:7003,9|-m addrtype BANG --dst-type LOCAL|-m addrtype BANG --src-type UNICAST|-m mark BANG --mark NUM/1|` +
		`-m conntrack BANG --ctstate ESTABLISHED|-m conntrack --ctstate NEW,UNTRACKED|-m state --state INVALID|-m length --length 0:90|-m comment --comment x`
	xtActions = `ACCEPT|ACCEPT|DROP|RETURN|MARK --set-xmark NUM/1`
)

func (g generator) nftRules(tests string, targets ...string) (rules string) {
	for range g.IntN(4) {
		rule := "meta l4proto udp " // so that neighbours find each other
		first := g.pick(tests)
		if second := g.pick(tests); g.IntN(2) == 0 && !strings.HasPrefix(second, "ip") && !strings.Contains(first+second, "proto") &&
			!strings.Contains(first+second, "tcp") && !strings.Contains(second, "exthdr") && !strings.HasPrefix(second, "rt") {
			first += " " + second
		}
		if strings.HasPrefix(first, "tcp") {
			rules += first + " drop\n"
			continue
		}
		action := g.pick(nftActions)
		if len(targets) > 0 && g.IntN(3) == 0 {
			action = g.pick("jump |goto ") + targets[g.IntN(len(targets))]
		}
		rules += rule + first + " " + action + "\n"
	}
	return rules
}

// rules returns a script of nft, and one of iptables-restore, which may be "".
func (g generator) rules() (nft, xt string) {
	tests := nftTests
	if g.IntN(2) == 0 {
		tests += "|" + nftStateful + "|" + nftStateful
	}
	text := "flush ruleset\ntable inet t {\n" + g.pick("set ports { type inet_service; elements = { PORT }; }\n") +
		"set rest { type inet_service; flags interval; elements = { 7002-65535 }; }\n" +
		"set brief { type inet_service; flags timeout; elements = { 7001 timeout 1ms, 7002 timeout 1h }; }\n" +
		"chain b {\n" + g.nftRules(tests) + "}\nchain a {\n" + g.nftRules(tests, "b") + "}\n"
	for i := range 1 + g.IntN(4) {
		text += fmt.Sprintf("chain base%d { type filter hook %s priority %s; policy %s;\nmeta l4proto != udp accept\n%s}\n", i,
			g.pick("prerouting|input|output|postrouting"), g.pick("-300|-200|0|0|5"), g.pick("accept|accept|drop"), g.nftRules(tests, "a", "b"))
	}
	text += "}\n"
	if g.IntN(4) == 0 {
		text += g.pick("table netdev n { chain c { type filter hook ingress device veth0 priority 0; udp SIDEport PORT END; }; }\n|" +
			"table netdev n { chain c { type filter hook egress device veth0 priority 0; udp SIDEport PORT END; }; }\n")
	}
	if g.IntN(5) == 0 {
		xt = "*mangle\n"
		for range 4 {
			test := g.pick(xtTests)
			if !strings.HasPrefix(test, "-p") {
				test = "-p udp " + test
			}
			xt += fmt.Sprintf("-A %s %s -j %s\n", g.pick("INPUT|OUTPUT"), test, g.pick(xtActions))
		}
		xt += "COMMIT\n"
	}
	return text, xt
}

// loader keeps one nft running, as starting it takes longer than all the rest.
type loader struct {
	file     string
	commands io.Writer
	answers  *bufio.Reader
}

func newLoader(t *testing.T, h *testenv.Host) loader {
	nft := exec.Command("nft", "-i")
	nft.Env = append(os.Environ(), "HOME="+t.TempDir()) // for its history
	commands, err := nft.StdinPipe()
	nettest.Check(t, err)
	answers, err := nft.StdoutPipe()
	nettest.Check(t, err)
	nft.Stderr = nft.Stdout
	nettest.Check(t, h.Start(nft))
	t.Cleanup(func() { _, _ = nft.Process.Kill(), nft.Wait() })
	return loader{filepath.Join(t.TempDir(), "rules"), commands, bufio.NewReader(answers)}
}

func (l loader) load(t *testing.T, script string) {
	nettest.Check(t, os.WriteFile(l.file, []byte(script), 0o600))
	_, err := fmt.Fprintf(l.commands, "include %q\ndescribe ip ttl\n", l.file)
	for line := ""; err == nil && !strings.Contains(line, "payload expression"); {
		if line, err = l.answers.ReadString('\n'); strings.Contains(line, "Error") {
			t.Fatal(line, script)
		}
	}
	nettest.Check(t, err)
}

func restore(t *testing.T, h *testenv.Host, program, script string) {
	cmd := exec.Command(program)
	cmd.Stdin, cmd.Stderr = strings.NewReader(script), os.Stderr
	nettest.Check(t, h.Start(cmd))
	nettest.Check(t, cmd.Wait())
}

// delivers sends datagrams that differ in all that a flow leaves open.
func delivers(from, to *net.UDPConn) error {
	for i, size := range []int{1, 40, 200, 1200} {
		ttl, tos := []int{9, 64}[i%2], []int{0, 32}[i/2]
		_ = cmp.Or(ipv4.NewConn(from).SetTTL(ttl), ipv4.NewConn(from).SetTOS(tos)) // one family's fail
		_ = cmp.Or(ipv6.NewConn(from).SetHopLimit(ttl), ipv6.NewConn(from).SetTrafficClass(tos))
		sent, got := bytes.Repeat([]byte{byte(i % 3)}, size), make([]byte, 2048)
		if _, err := from.WriteTo(sent, to.LocalAddr()); err != nil {
			return err
		}
		_ = to.SetReadDeadline(time.Now().Add(nettest.Patience))
		n, source, err := to.ReadFromUDPAddrPort(got)
		if err != nil {
			return err
		}
		if !bytes.Equal(got[:n], sent) || source != nettest.AddrPort(from.LocalAddr()) {
			return fmt.Errorf("got %x from %v", got[:n], source)
		}
	}
	return nil
}

// conversation is a flow whose entry has seen a reply.
type conversation struct {
	here, there *net.UDPConn
	began       Entry
}

func converse(t *testing.T, p *testenv.Pair) (all []conversation) {
	for _, f := range []nettest.Family{nettest.IPv4, nettest.IPv6} {
		for i := range uint16(4) {
			c := conversation{
				nettest.ListenUDP(t, p.A.Host, f.Addr(p.A, 7000+i)), nettest.ListenUDP(t, p.B.Host, f.Addr(p.B, 7000+(i*3+1)%4)),
				Entry{Exists: true, Inbound: i%2 == 0, Status: Confirmed | SeenReply},
			}
			all = append(all, c)
		}
	}
	return all
}

func (c conversation) send(inbound bool) error {
	if inbound {
		return delivers(c.there, c.here)
	}
	return delivers(c.here, c.there)
}

// proven tries the flow, and wider ones that stand for it.
func (c conversation) proven(t *testing.T, r *Ruleset, link *testenv.Link, inbound bool) bool {
	f := Flow{
		Inbound: inbound, Local: nettest.AddrPort(c.here.LocalAddr()), Peer: nettest.AddrPort(c.there.LocalAddr()),
		Link: link.Index, LinkName: link.Name, Entry: c.began,
	}
	exact := r.Walk(f)
	f.Peer, f.Entry = anyOf(f.Peer), Entry{Exists: true, Any: true}
	wide := r.Walk(f)
	if wide.General && exact.Obstacle == "" {
		t.Errorf("%+v is proven for one peer, though for all: %s", f, wide.Obstacle)
	}
	f.Entry = Entry{}
	port := r.Survey(f)
	return exact.Obstacle == "" || wide.Obstacle == "" || port.Opens(nettest.AddrPort(c.there.LocalAddr()).Addr())
}

func anyOf(a netip.AddrPort) netip.AddrPort {
	if a.Addr().Is4() {
		return netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
	}
	return netip.AddrPortFrom(netip.IPv6Unspecified(), 0)
}

func TestKernelDeliversWhatIsProven(t *testing.T) {
	// A change of rules mostly waits for a grace period, so several hosts share the work.
	hosts := min(8, max(1, *rulesets/50))
	var all sync.WaitGroup
	for i := range hosts {
		from, to := *firstSeed+uint64(i**rulesets/hosts), *firstSeed+uint64((i+1)**rulesets/hosts)
		all.Go(func() { t.Run(fmt.Sprint(from), func(t *testing.T) { judgeByKernel(t, from, to) }) })
	}
	all.Wait()
}

// judgeByKernel takes a range of seeds.
func judgeByKernel(t *testing.T, from, to uint64) {
	p := nettest.Pair(t, testenv.Options{})
	nft := newLoader(t, p.A.Host)
	nettest.Shell(t, p.A.Host, "nft 'table inet t { chain c { ct state new; }; }'")
	for _, name := range []string{"udp_timeout", "udp_timeout_stream"} {
		nettest.Check(t, p.A.Host.Sysctl("netfilter/nf_conntrack_"+name, "86400"))
	}
	conversations := converse(t, p)
	for _, c := range conversations {
		nettest.Check(t, cmp.Or(c.send(c.began.Inbound), c.send(!c.began.Inbound)))
	}
	proofs, walks := 0, 0
	for seed := from; seed < to; seed++ {
		g := generator{rand.New(rand.NewPCG(seed, 0))}
		script, xt := g.rules()
		nft.load(t, script)
		if xt != "" {
			restore(t, p.A.Host, g.pick("iptables|ip6tables")+"-nft-restore", xt)
		}
		r, err := Parse(nettest.In(t, p.A.Host, Read))
		nettest.Check(t, err)
		for _, c := range conversations {
			for _, inbound := range []bool{true, false} {
				walks++
				if !c.proven(t, r, p.A, inbound) {
					continue
				}
				proofs++
				if err := c.send(inbound); err != nil || t.Failed() {
					t.Fatalf("seed %d, %v and %v, inbound %v: %v\n%s", seed, c.here.LocalAddr(), c.there.LocalAddr(), inbound, err, script+xt)
				}
			}
		}
	}
	t.Logf("%d of %d walks were proofs", proofs, walks)
	if proofs < walks/4 || proofs == walks {
		t.Error("the rulesets are too one-sided to show much")
	}
}
