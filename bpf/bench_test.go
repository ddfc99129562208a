package bpf

import (
	"net/netip"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// usualSources is the size and shape of a small host's set.
var usualSources = verdicts(map[string]bool{
	"0.0.0.0/8": false, "127.0.0.0/8": false, "224.0.0.0/3": false, "198.18.0.1/32": false, "198.18.0.255/32": false,
	"::/127": false, "ff00::/8": false, "2001:db8::1/128": false,
})

// BenchmarkProgram reports the kernel's own timing of BPF_PROG_RUN. The verifier adds
// barriers to a program that is loaded without CAP_PERFMON.
func BenchmarkProgram(b *testing.B) {
	loaders := map[string]func(func() error) error{
		"root": func(load func() error) error { return load() },
		"no-perfmon": func(load func() error) error {
			return withCapabilities(load, unix.CAP_BPF, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW)
		},
	}
	for _, c := range []struct {
		name         string
		local, from  netip.AddrPort
		to           netip.AddrPort
		shared, ours bool
	}{
		{"ipv4", local4, peer4, local4, false, true},
		{"ipv6", local6, peer6, local6, false, true},
		{"uncached", local4, peer4, local4, true, true}, // a port with a Shared peer is never cached
		{"yielding", local4, peer4, local4, false, true},
		{"passed", local4, local4, peer4, false, false},
	} {
		for loader, as := range loaders {
			b.Run(c.name+"/"+loader, func(b *testing.B) {
				var prog *ebpf.Program
				nettest.Check(b, as(func() error {
					first := rule(c.local, 0)
					first.Yields = c.name == "yielding"
					p := loaded(b, first)
					prog = p.objs.Xdpfab
					if c.shared {
						r := rule(c.local, 0)
						r.Shared, r.Peer = true, c.local
						nettest.Check(b, p.Steer(r))
					}
					return p.SetSources(0, usualSources)
				}))
				const redirect = 4
				verdict, each, err := prog.Benchmark(frame(c.from, c.to, 0, 64), b.N, b.ResetTimer)
				if err != nil || (verdict == redirect) != c.ours {
					b.Fatalf("verdict %d, error %v", verdict, err)
				}
				b.ReportMetric(float64(each.Nanoseconds()), "ns/op")
			})
		}
	}
}
