/* kiln trtexec: the command line, log and exports of NVIDIA's trtexec, over Kiln's API. */
#ifndef KILN_CLI_TRTEXEC_TRTEXEC_H
#define KILN_CLI_TRTEXEC_TRTEXEC_H

/* The flags start at argv[first_flag]. Gives the exit status. */
int cli_trtexec(int argc, char **argv, int first_flag);

#endif
