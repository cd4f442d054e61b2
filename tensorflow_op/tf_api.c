#include "tf_api.h"

#include <dlfcn.h>
#include <string.h>

kiln_tf_api kiln_tf;

static bool find(void *library, const char *name, void *out_function) {
    void *address = dlsym(library, name);
    memcpy(out_function, &address, sizeof address);
    return address;
}

bool kiln_tf_find_api(void) {
    /* Python keeps TensorFlow's symbols local. A program that links it has them in its own. */
    void *library = dlopen("libtensorflow_framework.so.2", RTLD_LAZY | RTLD_NOLOAD);
    if (!library) library = RTLD_DEFAULT;
    bool has_all = true;
#define KILN_TF_FIND(result, name, parameters)                                                     \
    has_all &= find(library, "TF_" #name, (void *)&kiln_tf.name);
    KILN_TF_API(KILN_TF_FIND)
#undef KILN_TF_FIND
    return has_all;
}
