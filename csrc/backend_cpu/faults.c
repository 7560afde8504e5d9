/* Turns a kernel's access to memory that is not there into a failure of its launch. Any other fault goes to the handler
 * that was there before. */
#include <signal.h>

#include "backend_cpu/team.h"

static _Thread_local Worker *watched;
static struct sigaction before_segv, before_bus;

static void on_fault(int number, siginfo_t *info, void *context) {
    const struct sigaction *before = number == SIGSEGV ? &before_segv : &before_bus;
    if (watched)
        team_abandon(watched, (CpuOutcome){.end = CPU_BAD_ADDRESS, .address = (uintptr_t)info->si_addr});
    if (before->sa_flags & SA_SIGINFO) {
        before->sa_sigaction(number, info, context);
    } else if (before->sa_handler != SIG_DFL && before->sa_handler != SIG_IGN) {
        before->sa_handler(number);
    } else {
        signal(number, SIG_DFL);
        raise(number);
    }
}

static void install(void) {
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK};
    sigaction(SIGSEGV, &action, &before_segv);
    sigaction(SIGBUS, &action, &before_bus);
    pthread_atfork(NULL, NULL, services_forget_locks);
}

Worker *faults_watch(Worker *worker) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install);
    Worker *before = watched;
    watched = worker;
    return before;
}
