/* The process's plugins. The list only grows, so readers need no lock. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "ops/plugin.h"

enum { MOST_PLUGINS = 1024 };

static const kiln_plugin *plugins[MOST_PLUGINS];
static atomic_size_t plugin_count;
static pthread_mutex_t registering = PTHREAD_MUTEX_INITIALIZER;

const kiln_plugin *kiln_plugin_at(size_t index) {
    return index < plugin_count ? plugins[index] : NULL;
}

const kiln_plugin *kiln_plugin_find(const char *name, int32_t version) {
    const kiln_plugin *found = NULL, *plugin;
    for (size_t i = 0; (plugin = kiln_plugin_at(i)); i++) {
        if (strcmp(plugin->name, name) != 0 || (version && plugin->version != version)) continue;
        if (!found || plugin->version > found->version) found = plugin;
    }
    return found;
}

static kiln_error *check_plugin(const kiln_plugin *plugin) {
    if (!plugin) return kiln_errorf(KILN_INVALID_ARGUMENT, "the plugin is NULL");
    if (plugin->interface_version != KILN_PLUGIN_INTERFACE) {
        return kiln_errorf(KILN_UNSUPPORTED,
                           "the plugin has interface version %d, and this Kiln takes %d; compile "
                           "it against this version's kiln/plugin.h",
                           (int)plugin->interface_version, KILN_PLUGIN_INTERFACE);
    }
    if (plugin->name && *plugin->name && plugin->version > 0 && plugin->infer && plugin->run_cpu &&
        plugin->output_count > 0 && plugin->output_count <= KILN_PLUGIN_MAX_OUTPUTS) {
        return NULL;
    }
    return kiln_errorf(KILN_INVALID_ARGUMENT,
                       "a plugin needs a name, a version from 1 on, 1 to %d outputs, a shape rule "
                       "and a CPU kernel",
                       KILN_PLUGIN_MAX_OUTPUTS);
}

static kiln_error *add_plugin(const kiln_plugin *plugin) {
    const kiln_plugin *known = kiln_plugin_find(plugin->name, plugin->version);
    if (known == plugin) return NULL;
    if (known) {
        return kiln_errorf(KILN_INVALID_ARGUMENT,
                           "another plugin '%s' (version %d) is registered already; load only one",
                           plugin->name, (int)plugin->version);
    }
    if (plugin_count == MOST_PLUGINS) {
        return kiln_errorf(KILN_LIMIT_EXCEEDED, "at most %d plugins can be loaded", MOST_PLUGINS);
    }
    plugins[plugin_count] = plugin;
    plugin_count++;
    return NULL;
}

kiln_error *kiln_plugin_register(const kiln_plugin *plugin) {
    KILN_TRY(check_plugin(plugin));
    pthread_mutex_lock(&registering);
    kiln_error *error = add_plugin(plugin);
    pthread_mutex_unlock(&registering);
    return error;
}

static kiln_error *register_library(void *library) {
    kiln_plugin_entry_fn *entry;
    *(void **)&entry = dlsym(library, "kiln_plugin_entry");
    if (!entry) {
        dlclose(library);
        return kiln_errorf(KILN_UNSUPPORTED,
                           "it exports no kiln_plugin_entry; a library for TensorRT has to be "
                           "ported to kiln/plugin.h");
    }
    const kiln_plugin *plugin;
    for (size_t i = 0; (plugin = entry(i)); i++) KILN_TRY(kiln_plugin_register(plugin));
    return NULL;
}

kiln_error *kiln_plugin_load(const char *path) {
    if (!path) return kiln_errorf(KILN_INVALID_ARGUMENT, "the plugin's path is NULL");
    /* Without a slash the loader would search its own folders, and not the current one. */
    kiln_text file = {0};
    kiln_text_printf(&file, "%s%s", strchr(path, '/') ? "" : "./", path);
    if (file.failed) return kiln_out_of_memory();
    void *library = dlopen(file.data, RTLD_NOW | RTLD_LOCAL);
    kiln_text_free(&file);
    kiln_error *error =
        library ? register_library(library) : kiln_errorf(KILN_IO_ERROR, "%s", dlerror());
    return kiln_error_note(error, "cannot load the plugin library '%s'", path);
}
