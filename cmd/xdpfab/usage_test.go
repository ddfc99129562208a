package main

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMistakesGetOneLineAndTheirCode(t *testing.T) {
	h := nettest.Pair(t, testenv.Options{}).A.Host
	nettest.ListenUDP(t, h, netip.MustParseAddrPort("198.18.0.1:9001"))
	for _, c := range []struct {
		line string
		code int
		says string
	}{
		{"docter", exit.Usage, "did you mean doctor"},
		{"--nonsense", exit.Usage, "xdpfab --help"},
		{"completion nonsense", exit.Usage, "nonsense"},
		{"help nonsense", exit.Usage, "nonsense"},
		{"cat", exit.Usage, "takes one argument"},
		{"cat 198.18.0.2", exit.Usage, "198.18.0.2:9000"},
		{"cat 198.18.0.2:99999", exit.Usage, "198.18.0.2:9000"},
		{"cat 198.18.0.2:0", exit.Usage, "198.18.0.2:9000"},
		{"cat --path fast 198.18.0.2:9000", exit.Usage, "auto|xdp|kernel"},
		{"cat --size 70000 198.18.0.2:9000", exit.Usage, "65507"},
		{"cat --wait -1s 198.18.0.2:9000", exit.Usage, "negative"},
		{"cat --pcap - 198.18.0.2:9000", exit.Usage, "name a file"},
		{"stat veth0 --interval 0", exit.Usage, "10ms"},
		{"stat veth0 --interval soon", exit.Usage, "150ms"},
		{"cat -w 1.2.3 198.18.0.2:9000", exit.Usage, "use seconds"},
		{"cat --size big 198.18.0.2:9000", exit.Usage, `--size is "big": use a whole number, as in --size 8`},
		{"cat --framed=maybe 198.18.0.2:9000", exit.Usage, "--framed without a value"},
		{"stat veth0 -c -1", exit.Usage, "as in --count 8"},
		{"dump veth0 -c 99999999999999999999", exit.Usage, "fewer digits"},
		{"perf -s -p 70000", exit.Usage, "up to 65535, as in --port 5301"},
		{"attach veth0 --pin /nowhere --endpoints 4000000", exit.Usage, "1 to 1024"},
		{"dump", exit.Usage, "-i eth0"},
		{"dump -i veth0 port", exit.Usage, "ends where it needs a port"},
		{"dump veth0 host nobody", exit.Usage, `"nobody" where it needs an IP address`},
		{"dump veth0 tcp", exit.Usage, `"host" or "port"`},
		{"dump veth0 port 1 port 2", exit.Usage, `"and" or "or"`},
		{"dump veth0 ( port 1", exit.Usage, `needs ")"`},
		{"dump veth0 -w /dev/null/x", exit.Failure, "--write"},
		{"dump nope0", exit.Failure, "ip link"},
		{"dump veth0", exit.Failure, "Config.Inspect"},
		{"info --loopback maybe", exit.Usage, "none|supported|only"},
		{"info --fabric nonsense", exit.Usage, "198.18.0.0/24"},
		{"doctor veth0 veth1", exit.Usage, "at most 1"},
		{"cat --pcap /dev/null/x 198.18.0.2:9000", exit.Failure, "--pcap"},
		{"cat -i nope0 198.18.0.2:9000", exit.Failure, "ip link"},
		{"cat -l 198.18.0.1:9001", exit.Failure, "in use"},
		{"cat --path xdp 198.18.0.1:9000", exit.Failure, "--path kernel"},
		{"cat --path xdp -l :9000", exit.Failure, "set --interface"},
		{"stat nope0", exit.Failure, "ip link"},
		{"stat veth0", exit.Failure, "no xdpfab program"},
		{"info nope0", exit.Failure, "ip link"},
		{"doctor nope0", exit.Failure, "ip link"},
	} {
		t.Run(c.line, func(t *testing.T) {
			p := tool(t, h, c.code, strings.Fields(c.line)...).said(c.says)
			p.printed("")
			if line := p.stderr.String(); !strings.HasPrefix(line, "xdpfab: ") || strings.Count(line, "\n") != 1 {
				t.Errorf("want one line, got %q", line)
			}
		})
	}
}

func TestHelpVersionAndCompletion(t *testing.T) {
	h := nettest.Pair(t, testenv.Options{}).A.Host
	tool(t, h, exit.OK).said("Exit codes", "Examples:")
	for _, name := range []string{"cat", "doctor", "dump", "info", "stat"} {
		tool(t, h, exit.OK, "help", name).said("Examples:", "xdpfab "+name)
	}
	tool(t, h, exit.OK, "--version").said("xdpfab version ").printed(tool(t, h, exit.OK, "version").stdout.String())

	script := tool(t, h, exit.OK, "completion", "bash").said("__start_xdpfab").stdout.String()
	program(t, "bash", "-n").reading(script).in(h).exits(0)
	tool(t, h, exit.OK, "__complete", "stat", "").said("veth0\n")
	tool(t, h, exit.OK, "__complete", "cat", "--path", "").said("kernel\n")
}
