package live

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func sole(l *testenv.Link) dgram.Config { return dgram.Config{SoleMember: true, Interface: l.Name} }

func joinKernel(f nettest.Family, l *testenv.Link) (*net.UDPConn, error) {
	var c *net.UDPConn
	err := l.Host.Do(func() (err error) {
		c, err = net.ListenMulticastUDP(fmt.Sprintf("udp%d", f), &net.Interface{Index: l.Index}, net.UDPAddrFromAddrPort(group(f)))
		return err
	})
	return c, err
}

func kernelMember(t *testing.T, f nettest.Family, l *testenv.Link) *net.UDPConn {
	t.Helper()
	c, err := joinKernel(f, l)
	check(t, err)
	t.Cleanup(func() { _ = c.Close() }) // the test may have closed it
	return c
}

func TestSoleMemberReceivesOnTheRings(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		for _, bind := range []netip.AddrPort{group(f), wildcard(f)} {
			p := nettest.Pair(t, testenv.Options{})
			e, sender, g := dgramtest.Listen(t, p.A.Host, sole(p.A), bind), groupSender(t, f, p.B, p.A), group(f).Addr()
			if bind != group(f) {
				check(t, e.JoinGroup(g, ""))
			}
			becomes(t, e, dgram.PathXDP)
			before, sent := nettest.Counters(t, p.A.Host), random(32)
			write(t, sender, sent)
			if m := receive(t, e, 1)[0]; !bytes.Equal(m.Data, sent) || m.Local != g || nettest.Counters(t, p.A.Host) != before {
				t.Fatalf("got %+v, want %x to %v without the kernel; %+v", m, sent, g, e.Stats())
			}
			// The kernel answers IGMP and MLD for what it lists.
			if !inGroup(t, p.A, g) {
				t.Error("the kernel is no member")
			}
			write(t, nettest.DialUDP(t, p.B.Host, at(g.Next())), random(32))
			check(t, e.LeaveGroup(g, ""))
			write(t, sender, random(32))
			silent(t, e)
		}
	})
}

func inGroup(t *testing.T, l *testenv.Link, g netip.Addr) bool {
	t.Helper()
	table, entry := "igmp6", fmt.Sprintf("%x", g.AsSlice())
	if g.Is4() {
		table, entry = "igmp", fmt.Sprintf("%08X", binary.NativeEndian.Uint32(g.AsSlice()))
	}
	return bytes.Contains(nettest.In(t, l.Host, func() ([]byte, error) { return os.ReadFile("/proc/thread-self/net/" + table) }), []byte(entry))
}

func TestSoleMemberSendsOnTheRing(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		remote, local, tap := kernelMember(t, f, p.B), kernelMember(t, f, p.A), nettest.NewTap(t, p.B)
		for ttl, want := range map[uint8]uint8{0: 1, 9: 9} {
			c := sole(p.A)
			c.TTL = ttl
			e := dgramtest.Dial(t, p.A.Host, c, group(f))
			becomes(t, e, dgram.PathXDP)
			sendsBy(t, byXDP, e, group(f), remote)
			if got := last(t, tap); got.ttl != want || got.dstMAC[0]&1 == 0 {
				t.Errorf("the frame goes to %v with TTL %d, want a group's MAC and %d", got.dstMAC, got.ttl, want)
			}
			silent(t, local)
		}
	})
}

func TestDialToGroupHoldsNoInterface(t *testing.T) {
	eachFastPath(t, func(t *testing.T, c dgram.Config) {
		nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
			p := nettest.Pair(t, testenv.Options{})
			e := dgramtest.Dial(t, p.A.Host, on(c, p.A), group(f))
			fellBack(t, e, "SoleMember")
			sendsBy(t, byKernel, e, group(f), kernelMember(t, f, p.B))
			if nettest.Attached(t, p.A) {
				t.Error("a program is attached")
			}
		})
	})
}

func TestOtherMemberLosesNothingOrClashes(t *testing.T) {
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		other, sender := kernelMember(t, f, p.A), groupSender(t, f, p.B, p.A)
		e := dgramtest.Listen(t, p.A.Host, auto(p.A), group(f))
		for range 20 {
			sent := random(32)
			write(t, sender, sent)
			expect(t, other, sent)
			expect(t, e, sent)
		}
		check(t, e.Close())

		err := tryListen(t, p.A.Host, sole(p.A), group(f))
		wantErr(t, err, unix.EADDRINUSE)
		mentions(t, err.Error(), "SoleMember")
		check(t, other.Close())
		dgramtest.Listen(t, p.A.Host, sole(p.A), group(f))
		_, err = joinKernel(f, p.A)
		wantErr(t, err, unix.EADDRINUSE)
		err = tryListen(t, p.A.Host, auto(p.A), group(f))
		wantErr(t, err, unix.EADDRINUSE)
		mentions(t, err.Error(), "SoleMember")
	})
}

func eachMembership(t *testing.T, fn func(*testing.T, dgram.Config, nettest.Family, carrier)) {
	t.Helper()
	for way, c := range map[carrier]dgram.Config{byKernel: {}, byXDP: {SoleMember: true}} {
		t.Run(fmt.Sprint("SoleMember=", c.SoleMember), func(t *testing.T) {
			nettest.EachFamily(t, func(t *testing.T, f nettest.Family) { fn(t, c, f, way) })
		})
	}
}

func TestEachMemberHearsItsOwnInterface(t *testing.T) {
	eachMembership(t, func(t *testing.T, c dgram.Config, f nettest.Family, way carrier) {
		w := newTwoWays(t, f)
		es := [2]*dgram.Endpoint{dgramtest.Listen(t, w.host, on(c, w.near[0]), group(f)), dgramtest.Listen(t, w.host, on(c, w.near[1]), group(f))}
		for i, e := range es {
			receivesBy(t, way, e, nettest.DialUDP(t, w.other[i].Host, group(f)))
			silent(t, es[1-i])
		}
	})
}

func TestSourceSpecificJoin(t *testing.T) {
	t.Parallel()
	eachMembership(t, func(t *testing.T, c dgram.Config, f nettest.Family, way carrier) {
		p := nettest.Pair(t, testenv.Options{})
		defaultRoute(t, f, p.B, p.A)
		g, addrs := at(pick(f, "232.1.2.3", "ff35::8000:123")), []netip.Addr{f.Addr(p.B, 0).Addr(), pick(f, "198.18.0.7", "2001:db8::7")}
		addAddr(t, p.B, addrs[1])
		var senders [2]net.Conn
		for i, a := range addrs {
			senders[i] = replier{nettest.ListenUDP(t, p.B.Host, at(a)), net.UDPAddrFromAddrPort(g)}
		}
		e := dgramtest.Listen(t, p.A.Host, on(c, p.A), wildcard(f))
		hears := func(want ...bool) {
			t.Helper()
			for i, sender := range senders {
				if want[i] {
					receivesBy(t, way, e, sender)
				} else {
					write(t, sender, random(32))
					silent(t, e)
				}
			}
		}
		check(t, e.JoinSourceGroup(g.Addr(), addrs[0], ""))
		hears(true, false)
		check(t, e.JoinSourceGroup(g.Addr(), addrs[1], ""))
		hears(true, true)
		check(t, e.LeaveSourceGroup(g.Addr(), addrs[0], ""))
		hears(false, true)
		check(t, e.LeaveGroup(g.Addr(), ""))
		hears(false, false)
		check(t, e.JoinGroup(g.Addr(), ""))
		hears(true, true)
		check(t, e.JoinSourceGroup(g.Addr(), addrs[1], ""))
		hears(false, true)
		for _, bad := range []netip.Addr{{}, g.Addr(), wildcard(f).Addr()} {
			wantErr(t, e.JoinSourceGroup(g.Addr(), bad, ""), unix.EINVAL)
		}
	})
}

func TestSoleMemberObeysTheFirewall(t *testing.T) {
	t.Parallel()
	nettest.EachFamily(t, func(t *testing.T, f nettest.Family) {
		p := nettest.Pair(t, testenv.Options{})
		nft := func(rules string) { command(t, p.A.Host, rules, "nft", "-f", "-") }
		nft("add table inet t; add chain inet t in { type filter hook input priority 0; }; add rule inet t in udp dport 9000 drop")
		e, sender := dgramtest.Listen(t, p.A.Host, sole(p.A), group(f)), groupSender(t, f, p.B, p.A)
		for range 10 {
			write(t, sender, random(32))
		}
		silent(t, e)
		nft("flush chain inet t in; add rule inet t in ct state new accept")
		receivesBy(t, byXDP, e, sender)
	})
}
