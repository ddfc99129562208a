package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/tool/doctor"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
)

func newDoctorCommand() *cobra.Command {
	var asJSON bool
	var port uint16
	cmd := &cobra.Command{
		Use:   "doctor [IFACE]",
		Short: "Say which path an endpoint would get, and how to get a better one",
		Long: `Check the kernel, this process's privileges and the interfaces, and say which
path an endpoint would get, with the command that mends each finding. It changes
nothing. Run it as your program would run: same user, limits and container.

It exits with 3 if no interface that it checked would get AF_XDP, or has it in use.`,
		Example: `  sudo xdpfab doctor
  sudo xdpfab doctor eth0 --port 53
  xdpfab doctor eth0 --json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: interfaceNames,
		RunE: func(cmd *cobra.Command, args []string) error {
			report, err := doctor.Examine(strings.Join(args, ""), port)
			if err != nil {
				return err
			}
			report.AdaptToContainer()
			if asJSON {
				err = printJSON(cmd.OutOrStdout(), report)
			} else {
				err = printReport(cmd.OutOrStdout(), report)
			}
			if err == nil && !report.Fast() {
				return exit.Shortfallf("an endpoint would not get AF_XDP")
			}
			return err
		},
	}
	cmd.Flags().BoolVarP(&asJSON, "json", "J", false, "print JSON")
	cmd.Flags().Uint16Var(&port, "port", 0, "say whether the firewall lets the rings carry this UDP port")
	return cmd
}

func printReport(out io.Writer, r doctor.Report) error {
	var text strings.Builder
	section := func(title string, findings []doctor.Finding) {
		fmt.Fprintln(&text, "\n"+advice.Printable(title))
		for _, f := range findings {
			fmt.Fprintf(&text, "  %-4s  %-12s  %s\n", f.Status, f.Check, advice.Printable(f.Detail))
			if f.Fix != "" {
				fmt.Fprintf(&text, "%22s$ %s\n", "", advice.Printable(f.Fix))
			}
		}
	}
	section("host", r.Host)
	for _, v := range r.Interfaces {
		path := "AF_XDP"
		if v.Reason != "" {
			path = "the kernel path: " + v.Reason
		}
		title := "an endpoint would get " + path
		if v.Holder != "" {
			title = v.Holder + " has AF_XDP; another process would get the kernel path"
		}
		section(v.Interface+": "+title, v.Findings)
	}
	if len(r.Interfaces) == 0 {
		section("There is no interface but lo.", nil)
	}
	_, err := io.WriteString(out, strings.TrimPrefix(text.String(), "\n"))
	return err
}
