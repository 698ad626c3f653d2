// The C functions that take the place of CUDA's. runtime.py and cub.py say how they get there.
// Those with work to do pass their arguments on to the Python function of the same name.
#include <cstdint>
#include <cstdlib>
#include <unordered_map>

// The little that is needed of Python's stable ABI, declared here so that Python.h need not exist.
extern "C" {
struct PyObject;
PyObject* PyObject_CallMethod(PyObject* owner, const char* name, const char* format, ...);
PyObject* Py_BuildValue(const char* format, ...);
long PyLong_AsLong(PyObject* number);
void Py_DecRef(PyObject* object);
}

static PyObject* python;  // runtime.py

// What each block takes of the card. It is never destroyed, since CuPy frees until the very end.
static auto& blocks = *new std::unordered_map<intptr_t, size_t>;

// A null result means that Python raised. CuPy then sees 0, and looks for the exception.
static intptr_t as_integer(PyObject* result) {
    if (result == nullptr) return 0;
    intptr_t value = PyLong_AsLong(result);
    Py_DecRef(result);
    return value;
}

extern "C" {

void set_python_module(PyObject* module) { python = module; }

PyObject* return_none() { return Py_BuildValue(""); }
PyObject* return_success() { return Py_BuildValue("i", 0); }
intptr_t return_zero() { return 0; }
intptr_t return_one() { return 1; }
intptr_t new_stream() {
    static intptr_t last = 2;  // the handles up to 2 are CUDA's own
    return ++last;
}
int return_version() { return 13000; }
int return_major_version() { return 13; }

int attribute(int which) { return as_integer(PyObject_CallMethod(python, "attribute", "i", which)); }

PyObject* memory_info() { return PyObject_CallMethod(python, "memory_info", ""); }

intptr_t allocate(size_t size) {
    return as_integer(PyObject_CallMethod(python, "allocate", "k", size));
}

size_t bytes_taken;

// As a card does, it gives a block of more than 1 MiB whole pages of 2 MiB.
intptr_t allocate_on_card(size_t size) {
    size_t page = 2 << 20, taken = size > page / 2 ? (size + page - 1) / page * page : size;
    intptr_t pointer = as_integer(PyObject_CallMethod(python, "allocate_on_card", "kk", size, taken));
    if (pointer) bytes_taken += blocks[pointer] = taken;
    return pointer;
}

// Not through Python, because CuPy still frees memory while Python shuts down.
PyObject* release(void* pointer) {
    if (auto block = blocks.extract(intptr_t(pointer))) bytes_taken -= block.mapped();
    free(pointer);
    return return_none();
}

PyObject* copy(intptr_t to, intptr_t from, size_t size, int kind) {
    return PyObject_CallMethod(python, "copy", "llki", to, from, size, kind);
}

PyObject* fill(intptr_t to, int byte, size_t size) {
    return PyObject_CallMethod(python, "fill", "lik", to, byte, size);
}

intptr_t load_module(PyObject* source) {
    return as_integer(PyObject_CallMethod(python, "load_module", "O", source));
}

intptr_t get_function(intptr_t module, PyObject* name) {
    return as_integer(PyObject_CallMethod(python, "get_function", "lO", module, name));
}

PyObject* launch(intptr_t function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                 unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                 intptr_t stream, intptr_t arguments) {
    return PyObject_CallMethod(python, "launch", "l(III)(III)l", function, grid_x, grid_y, grid_z,
                               block_x, block_y, block_z, arguments);
}

// cub.py sets this.
void (*cub_callback)(void* x, void* y, int rows, int length, int op, int dtype);
}

// These have the C++ names of functions in CuPy's cub module, and so are called in their place.
struct CUstream_st;

void cub_device_reduce(void*, size_t&, void* x, void* y, int length, CUstream_st*, int op,
                       int dtype) {
    cub_callback(x, y, 1, length, op, dtype);
}

void cub_device_segmented_reduce(void*, size_t&, void* x, void* y, int rows, int length,
                                 CUstream_st*, int op, int dtype) {
    cub_callback(x, y, rows, length, op, dtype);
}

void cub_device_scan(void*, size_t&, void* x, void* y, int length, CUstream_st*, int op,
                     int dtype) {
    cub_callback(x, y, 1, length, op, dtype);
}

size_t cub_device_reduce_get_workspace_size(void*, void*, int, CUstream_st*, int, int) { return 1; }

size_t cub_device_segmented_reduce_get_workspace_size(void*, void*, int, int, CUstream_st*, int,
                                                      int) {
    return 1;
}

size_t cub_device_scan_get_workspace_size(void*, void*, int, CUstream_st*, int, int) { return 1; }
