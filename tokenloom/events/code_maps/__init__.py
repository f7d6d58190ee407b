"""Code maps: rules that rename codes and convert their values before tokenizing."""
