/* The part of a test that plays a program with an MPI of its own. The tests load it with local symbols. */
#include <mpi.h>

static MPI_Request wildcard;
static int message;

/* Levels count from 0, which is MPI_THREAD_SINGLE. Returns whether that very level was provided. */
int initialize(int level) {
    const int levels[] = {MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED, MPI_THREAD_MULTIPLE};
    int provided;
    MPI_Init_thread(0, 0, levels[level], &provided);
    return provided == levels[level];
}

int finalize(void) { return MPI_Finalize() == MPI_SUCCESS; }

/* Posts a receive that would take any stray message on MPI_COMM_WORLD. */
int listen_to_all(void) {
    return MPI_Irecv(&message, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &wildcard) == MPI_SUCCESS;
}

/* Sends to the next rank. Returns whether that receive got the previous rank's message. */
int hears_only_its_own(void) {
    int rank, size;
    MPI_Status status;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const int own = 1000 + rank, previous = (rank + size - 1) % size;
    MPI_Send(&own, 1, MPI_INT, (rank + 1) % size, 77, MPI_COMM_WORLD);
    MPI_Wait(&wildcard, &status);
    return message == 1000 + previous && status.MPI_TAG == 77;
}

int errors_are_fatal(void) {
    MPI_Errhandler world, self;
    MPI_Comm_get_errhandler(MPI_COMM_WORLD, &world);
    MPI_Comm_get_errhandler(MPI_COMM_SELF, &self);
    return world == MPI_ERRORS_ARE_FATAL && self == MPI_ERRORS_ARE_FATAL;
}

/* MPICH gives the errors of MPI_Testsome to these handlers, whichever communicator they arose on. */
int let_polls_fail(void) {
#ifdef MPICH_NAME
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
#endif
    return 1;
}

const void *null_communicator(void) {
    static MPI_Comm comm;
    comm = MPI_COMM_NULL;
    return &comm;
}

/* The ranks of this one's parity, from the highest to the lowest. */
const void *half(void) {
    static MPI_Comm comm;
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &comm);
    return &comm;
}

const void *intercommunicator(void) {
    static MPI_Comm comm;
    MPI_Comm own;
    int rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &own);
    MPI_Intercomm_create(own, 0, MPI_COMM_WORLD, 1 - rank % 2, 5, &comm);
    MPI_Comm_free(&own);
    return &comm;
}

/* Plain blocking transfers between ranks 0 and 1, to time against. */
void send_to(int peer, const void *data, int bytes) { MPI_Send(data, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD); }

void receive_from(int peer, void *room, int bytes) {
    MPI_Recv(room, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}
