package main

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestAnyLetterCaseAndBareSeconds(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"1": time.Second, "0.25": 250 * time.Millisecond, ".5": 500 * time.Millisecond, "0": 0, "150MS": 150 * time.Millisecond, "1m30s": 90 * time.Second,
	} {
		if got, err := parseDuration(text); got != want || err != nil {
			t.Errorf("%s is %v (%v), want %v", text, got, err, want)
		}
	}
	h := nettest.Pair(t, testenv.Options{}).A.Host
	start := time.Now()
	tool(t, h, exit.OK, "cat", "-lv", "--path", "XDP", "-w", "1", "198.18.0.1:9000").said(onXDP)
	if waited := time.Since(start); waited < time.Second {
		t.Errorf("-w 1 waited for %v", waited)
	}
	tool(t, h, exit.OK, "info", "--path", "Kernel", "--loopback", "ONLY").said("127.0.0.0/8")
}

func TestDoctorAdvisesTheEngineInAContainer(t *testing.T) {
	h := nettest.Pair(t, testenv.Options{}).A.Host
	shell(t, h, "ip link set veth0 down")
	doctor := func(setpriv ...string) *process {
		self, err := os.Open("/proc/self/exe")
		nettest.Check(t, err)
		defer self.Close()
		p := program(t, "prlimit", append(append([]string{"--memlock=65536", "setpriv"}, setpriv...), "/proc/self/fd/3", "doctor", "veth0")...)
		p.Env, p.ExtraFiles = slices.Concat(xdpfab(t).Env, []string{"container=podman"}), []*os.File{self}
		if p.in(h).exits(exit.Shortfall); strings.Contains(p.stdout.String(), "sudo") {
			t.Errorf("%q advises sudo", p.Args)
		}
		return p.said("$ podman run --ulimit memlock=", "$ ip link set veth0 up")
	}
	doctor("--inh-caps=-all", "--bounding-set=-all,+net_raw").said("$ podman run --cap-add NET_ADMIN --cap-add BPF IMAGE")
	doctor("--reuid=65534").said("$ setcap cap_net_raw")
}

func TestEscapeCodesInNamesAreShownAsText(t *testing.T) {
	h := nettest.Pair(t, testenv.Options{}).A.Host
	const name = "e\x1b[2Jth"
	shell(t, h, "ip link property add dev veth0 altname 'alt\x1b[31m'; ip link set veth0 down; ip link set veth0 name '"+name+"'")
	outputs := []*process{
		tool(t, h, exit.OK, "info").said(`alt\x1b[31m`),
		tool(t, h, exit.Shortfall, "doctor"),
		tool(t, h, exit.Failure, "stat", name),
		tool(t, h, exit.Failure, "dump", name),
	}
	shell(t, h, "ip link set '"+name+"' up")
	cat := xdpfab(t, "cat", "-lv", "--inspect", "-i", name, ":9000").in(h).awaits(" is on ")
	for _, p := range append(outputs, tool(t, h, exit.OK, "stat", name, "-c", "1", "--interval", "0.01"), cat) {
		if p.said(`e\x1b[2Jth`); strings.Contains(p.stdout.String()+p.stderr.String(), "\x1b") {
			t.Errorf("%q printed an escape code", p.Args)
		}
	}
}

// suggestion finds a command in backquotes, or after doctor's prompt.
var suggestion = regexp.MustCompile("`([^`]+)`|\\$ (?:sudo )?(.+)")

func TestSuggestedCommandsWorkWithAnyName(t *testing.T) {
	const name = "x;y"
	h := nettest.Pair(t, testenv.Options{}).A.Host
	shell(t, h, "ip link set veth0 down; ip link set veth0 name 'x;y'")
	// follow runs the suggestion that has these words, as a user would paste it.
	follow := func(p *process, words string) *process {
		t.Helper()
		for _, m := range suggestion.FindAllStringSubmatch(p.stdout.String()+p.stderr.String(), -1) {
			if command := m[1] + m[2]; strings.Contains(command, words) {
				sh := program(t, "sh", "-ec", `xdpfab() { "$0" "$@"; }; `+command, os.Args[0])
				sh.Env = p.Env
				return sh.in(h)
			}
		}
		t.Fatalf("%q does not suggest %s", p.Args, words)
		return nil
	}
	for _, complain := range []func() *process{
		func() *process { return tool(t, h, exit.Shortfall, "doctor", name) },
		func() *process { return tool(t, h, exit.OK, "cat", "-lv", "-w", "1ms", "-i", name, ":9000") },
		func() *process {
			return xdpfab(t, "cat", "-v", "--path", "xdp", "-i", name, "198.18.0.2:9000").in(h).exits(exit.Failure)
		},
	} {
		shell(t, h, "ip link set 'x;y' down")
		follow(complain(), "ip link set").exits(0)
		program(t, "ip", "link", "show", "up").in(h).exits(0).said(name)
	}
	nettest.Until(t, "the carrier", func() bool { return xdpfab(t, "doctor", name).in(h).Wait() == nil })
	follow(tool(t, h, exit.Failure, "stat", name), "xdpfab doctor").exits(0).said("x;y: an endpoint would get AF_XDP")

	shell(t, h, "ip rule add fwmark 1 table 7; echo 1 >'/proc/sys/net/ipv4/conf/x;y/rp_filter'")
	follow(tool(t, h, exit.Shortfall, "doctor", name), "rp_filter").exits(0)
	tool(t, h, exit.OK, "doctor", name)

	xdpfab(t, "cat", "-lv", "-i", name, ":9000").in(h).awaits(onXDP)
	second := tool(t, h, exit.Failure, "cat", "-l", "--path", "xdp", "-i", name, ":9001")
	if text := second.stderr.String(); regexp.MustCompile("`[^`]* x;y[^`]*`").MatchString(text) {
		t.Errorf("the name has no quotes in %s", text)
	}
}
