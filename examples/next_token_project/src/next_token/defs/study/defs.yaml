type: tokenloom.assets.component.TokenloomComponent
attributes:
  folder: "{{ context.project_root }}/study"
