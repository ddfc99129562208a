package doctor

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"

	"github.com/xdpfab/xdpfab/internal/fastpath"
	"github.com/xdpfab/xdpfab/internal/host"
	"github.com/xdpfab/xdpfab/internal/host/device"
	"github.com/xdpfab/xdpfab/internal/host/nic"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// imagined is a NIC that this machine lacks.
func imagined(mtu int, t nic.Traits) device.Interface {
	link := host.Link{Name: "x;y", MTU: mtu, Up: true, Carrier: true}
	return device.Interface{Link: link, Device: link, Outlook: fastpath.OutlookFor(&link, t)}
}

func queuesOf(driver string, inUse, most int) nic.Driver {
	return nic.Driver{Name: driver, RX: inUse, TX: inUse, MaxRX: most, MaxTX: most, Combined: true, RxRing: 2048}
}

func TestNoPromiseWhereTheDriverWillRefuse(t *testing.T) {
	for name, c := range map[string]struct {
		nic  device.Interface
		want string
	}{
		"ENA as AWS sets it up": {
			imagined(9001, nic.Traits{Driver: queuesOf("ena", 8, 8), Native: nic.Yes}),
			"[fail sudo ethtool -L 'x;y' combined 4 fail sudo ip link set 'x;y' mtu 3498]",
		},
		"ENA after that":     {imagined(3498, nic.Traits{Driver: queuesOf("ena", 4, 8), Native: nic.Yes}), "[ok ]"},
		"ENA with one queue": {imagined(1500, nic.Traits{Driver: queuesOf("ena", 1, 1), Native: nic.Yes}), "[fail ]"},
		"no native XDP":      {imagined(1500, nic.Traits{Driver: queuesOf("e1000e", 1, 1), Native: nic.No}), "[fail ]"},
		"on an old kernel":   {imagined(1500, nic.Traits{Driver: queuesOf("e1000e", 1, 1)}), "[warn ]"},
	} {
		var got []string
		for _, f := range checkDriver(c.nic) {
			got = append(got, string(f.Status), f.Fix)
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestANICWhoseLinkCouldResetHasToBeNamed(t *testing.T) {
	for name, c := range map[string]struct {
		kind, bus string
		want      Status
	}{"ice": {"", "pci", Warn}, "virtio-net": {"", "virtio", OK}, "veth": {"veth", "", OK}} {
		i := imagined(1500, nic.Traits{Driver: queuesOf(name, 1, 1), Native: nic.Yes})
		i.Device.Kind, i.Device.Bus = c.kind, c.bus
		if f := checkAttach(i); f.Status != c.want || strings.Contains(f.Detail, "set Config.Interface") != (c.want == Warn) {
			t.Errorf("%s: got %+v, want %s", name, f, c.want)
		}
	}
}

func TestZeroCopysMemoryCounts(t *testing.T) {
	ice := imagined(1500, nic.Traits{Driver: queuesOf("ice", 4, 4), Native: nic.Yes, ZeroCopy: nic.Yes})
	// Each of 4 queues has 8×1024 RX, 2×2048 TX and 2048+256 spare frames of 4 KiB.
	for limit, want := range map[uint64]string{1: "least that works", 36: "means copy mode", 64: "smaller rings", 228: "is 228 MiB; the defaults lock 228 MiB in zero-copy"} {
		if f := checkMemory(ice, limit<<20); !strings.Contains(f.Detail, want) {
			t.Errorf("under %d MiB: got %q, want %q", limit, f.Detail, want)
		}
	}
}

func TestTheRecipeForDeferralSetsItUp(t *testing.T) {
	i, classNet := imagined(1500, nic.Traits{Driver: queuesOf("ice", 1, 1)}), t.TempDir()
	nettest.Check(t, os.Mkdir(filepath.Join(classNet, i.Name), 0o700))
	recipe := strings.NewReplacer("sudo ", "", "/sys/class/net", classNet).Replace(checkDeferral(i, false).Fix)
	if output, err := exec.Command("sh", "-ec", recipe).CombinedOutput(); err != nil || recipe == "" {
		t.Fatalf("%q: %v: %s", recipe, err, output)
	}
	for file, want := range map[string]string{"napi_defer_hard_irqs": "2\n", "gro_flush_timeout": "200000\n"} {
		if got, err := os.ReadFile(filepath.Join(classNet, i.Name, file)); string(got) != want {
			t.Errorf("after %q, %s has %q: %v", recipe, file, got, err)
		}
	}
}

func TestAdviceNamesItsCostAndQuotesNames(t *testing.T) {
	const pass = 2
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "ddos_guard", Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, pass), asm.Return()}})
	nettest.Check(t, err)
	defer program.Close()
	h := nettest.Host(t)
	link := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "peer"}
	link.Name = "x;y"
	rule := netlink.NewRule()
	rule.Mark, rule.Table = 1, 7
	nettest.Check(t, h.Netlink().LinkAdd(link))
	nettest.Check(t, h.Netlink().RuleAdd(rule))
	nettest.Check(t, h.Sysctl("ipv4/conf/x;y/rp_filter", "1"))
	nettest.Check(t, h.Do(func() error { return netlink.LinkSetXdpFd(link, program.FD()) }))

	findings := nettest.In(t, h, func() (Report, error) { return Examine("x;y", 0) }).Interfaces[0].Findings
	for check, words := range map[string][]string{
		"link":    {"ip link set 'x;y' up"},
		"program": {`"ddos_guard"`, "--slot", "ends its work", "ip link set 'x;y' xdp off"},
		"sources": {"forged source addresses", "'net/ipv4/conf/x;y/rp_filter=0'"},
	} {
		at := slices.IndexFunc(findings, func(f Finding) bool { return f.Check == check })
		for _, word := range words {
			if at < 0 || !strings.Contains(findings[at].Detail+findings[at].Fix, word) {
				t.Errorf("no %s finding has %q: %+v", check, word, findings)
			}
		}
	}
}
