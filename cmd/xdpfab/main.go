// Command xdpfab measures, inspects and exercises UDP over AF_XDP.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
)

func main() {
	endings := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		endings = append(endings, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), endings...)
	context.AfterFunc(ctx, stop) // a second signal kills
	os.Exit(run(ctx, newRootCommand()))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "xdpfab",
		Short: "Measure, inspect and exercise UDP over AF_XDP",
		Long: `Measure, inspect and exercise UDP over AF_XDP.

Exit codes: 0 success, 1 failure, 2 a wrong command line, 3 the command worked
but found no fast path or lost datagrams, 130 interrupted without a result,
141 the output was closed.`,
		Example: `  sudo xdpfab perf                         compare with kernel sockets, on a veth pair of its own
  sudo xdpfab doctor eth0                  which path would an endpoint get, and why?
  sudo xdpfab cat --listen 198.18.0.1:9000 print the datagrams that arrive`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		newPerfCommand(),
		newInfoCommand(),
		newDoctorCommand(),
		newStatCommand(),
		newDumpCommand(),
		newCatCommand(),
		newAttachCommand(),
		newDetachCommand(),
		newVersionCommand(),
	)
	root.SetFlagErrorFunc(explainNumber)
	refuseUnknownTopics(root)
	return root
}

// refuseUnknownTopics mends cobra's own commands, which answer an unknown
// argument with their help and success.
func refuseUnknownTopics(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Args = func(_ *cobra.Command, args []string) error {
				_, _, err := root.Find(args)
				return err
			}
		case "completion":
			cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
	}
}

// run executes root, prints its error as one line, and returns the exit code.
func run(ctx context.Context, root *cobra.Command) int {
	// Whatever fails before a command's own code starts is the command line.
	started := false
	for _, cmd := range root.Commands() {
		if runE := cmd.RunE; runE != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				started = true
				return runE(cmd, args)
			}
		}
	}
	cmd, err := root.ExecuteContextC(ctx)
	if code := exit.Code(err); code == exit.OK || code == exit.ClosedPipe {
		return code
	}
	if !started {
		err = exit.Usagef("%w (see '%s --help')", err, cmd.CommandPath())
	}
	line := withoutMethods.Replace(err.Error())
	if exit.Code(err) == exit.Interrupted && errors.Is(err, context.Canceled) {
		line = "interrupted"
	}
	fmt.Fprintln(os.Stderr, "xdpfab:", advice.Printable(oneLine(line)))
	return exit.Code(err)
}

// oneLine flattens joined errors and cobra's suggestions.
func oneLine(s string) string {
	s = strings.NewReplacer("\n\nDid you mean this?\n", ": did you mean", "\n\t", " ", "\n (", " (", "\n", "; ").Replace(s)
	return strings.Join(strings.Fields(s), " ")
}
